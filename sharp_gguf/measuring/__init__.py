"""Measuring what the terseness prompt does, on a user's own server."""
