"""The plain numbers of a run."""
