"""Models in Ollama, whose store is read directly and changed only through its API."""
