"""Embeddings, classification and routing."""
