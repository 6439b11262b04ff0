"""Runs side by side: A against B, and frontiers."""
