"""One module per job that wires the parts together."""
