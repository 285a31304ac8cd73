"""The clients for model servers, and the start of a `llama-server` to render in."""
