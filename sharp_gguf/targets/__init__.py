"""What a GGUF, a folder, a lone file, the hub or Ollama holds. No opinion on templates."""
