"""Checkpoints that embed, classify or rerank texts, each to one graph."""
