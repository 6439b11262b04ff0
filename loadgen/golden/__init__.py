"""Golden acceptance-length curves, and verifying a run against one."""
