"""Capture what real clients send, for `check` to judge. Run it as `python -m scripts.clients`."""
