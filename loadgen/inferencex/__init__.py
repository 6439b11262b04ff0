"""The flags, variables and files of InferenceX and the AgentX harness."""
