"""The AgentX harness's output folders and InferenceX's aggregates, read as runs and points of our own."""
