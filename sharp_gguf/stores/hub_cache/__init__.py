"""Models in the Hugging Face cache or in llama.cpp's."""
