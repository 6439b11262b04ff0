"""Golden acceptance-length curves, pinning, and the rules for recipes."""
