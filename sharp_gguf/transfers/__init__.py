"""Patches whose bytes cross a network: down from the hub, and up to Ollama."""
