"""Generative models on ONNX Runtime."""
