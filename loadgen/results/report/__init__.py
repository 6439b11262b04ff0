"""Drawing figures: tables, charts and pages."""
