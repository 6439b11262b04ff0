"""Shell launchers, read and never run."""
