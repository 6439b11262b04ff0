"""Statistics, tables, HTML and exports. Every figure comes from a run folder."""
