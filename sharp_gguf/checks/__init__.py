"""This package judges a chat template by rendering test conversations with it."""
