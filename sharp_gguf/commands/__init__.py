"""One module a command. Each is a function of the public API."""
