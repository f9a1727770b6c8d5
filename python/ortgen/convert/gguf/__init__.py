"""Reads a GGUF file as the Hugging Face checkpoint that it was made from. Needs the `gguf` package."""
