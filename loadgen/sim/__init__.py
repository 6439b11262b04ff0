"""The simulated server and router."""
