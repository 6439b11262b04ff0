"""The run folder: appending to it and reading it."""
