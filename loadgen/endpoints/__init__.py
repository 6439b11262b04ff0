"""One class for each API: the request that it takes and the stream that it gives. No I/O."""
