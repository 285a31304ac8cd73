"""Judging a template by rendering with it."""
