"""Whether a run's figures can be trusted and published, and whether they hold an SLO."""
