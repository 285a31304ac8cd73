"""This package finds out how the requests of real clients, such as Codex, fare with a template."""
