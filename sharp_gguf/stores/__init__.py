"""Finding models, and reading, changing and restoring them in the store that keeps them."""
