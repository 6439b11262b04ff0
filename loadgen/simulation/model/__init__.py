"""A model of an inference server. It has no I/O and no wall clock, and takes block keys and sizes, never text."""
