"""Numbers from a run folder. No HTML and no terminal."""
