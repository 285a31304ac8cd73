"""Templates as text, for any family: the sandbox, baking, padding and the overlay."""
