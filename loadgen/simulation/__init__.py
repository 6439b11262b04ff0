"""A model of a server, served over HTTP or played on a virtual clock."""
