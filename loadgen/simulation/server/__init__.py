"""The simulated server and router: `servermodel` behind HTTP, in real time."""
