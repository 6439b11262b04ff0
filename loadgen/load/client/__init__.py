"""HTTP and server-sent events: a request in, a timed reply out."""
