"""Trace formats in, streams of turns out."""
