"""loadgen's own processes: starting them, talking to them, and what the host and Slurm allow."""
