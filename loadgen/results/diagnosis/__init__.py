"""Where a run's time went, and what to try."""
