"""Where a model lives, which decides how it is changed, restored and spoken of."""
