"""What a GGUF, a folder or a lone template holds, wherever it is kept."""
