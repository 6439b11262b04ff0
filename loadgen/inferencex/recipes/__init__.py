"""Engine recipes and launchers: reading them, pinning them, and checking them."""
