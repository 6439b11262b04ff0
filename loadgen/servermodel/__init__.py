"""A model of an inference server, with no I/O and no wall clock."""
