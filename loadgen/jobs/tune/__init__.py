"""`loadgen tune`: the best flags for a workload."""
