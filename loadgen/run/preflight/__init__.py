"""From a plan and a URL to a setup: health, trial requests, token counts and the canary."""
