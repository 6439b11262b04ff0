"""The engines behind a frontend: finding them, and reading their metrics."""
