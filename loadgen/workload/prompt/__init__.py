"""Turns in, request bodies out: tokenizers, text and chat templates."""
