"""The coordinator of one run."""
