"""What each program that runs a model does with a request and with the model's template."""
