"""The timed process, which sends requests and stamps replies."""
