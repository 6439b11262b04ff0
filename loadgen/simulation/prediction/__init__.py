"""The scheduler and the server model on a virtual clock."""
