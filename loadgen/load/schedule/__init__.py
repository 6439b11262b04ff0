"""When each turn is sent. No sockets and no event loop."""
