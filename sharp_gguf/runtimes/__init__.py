"""What llama.cpp and Ollama do with a template, and their clients."""
