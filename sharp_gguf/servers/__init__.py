"""The clients for servers that are running."""
