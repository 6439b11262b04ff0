"""Putting load on a server: when each turn is sent, in which API's words, and over which connection."""
