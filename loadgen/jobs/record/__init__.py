"""Recording an agent's traffic as traces."""
