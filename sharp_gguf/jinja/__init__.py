"""Templates as text, for any family: rendering them safely, respelling and padding them."""
