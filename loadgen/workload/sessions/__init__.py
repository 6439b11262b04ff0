"""From recorded calls to streams of turns."""
