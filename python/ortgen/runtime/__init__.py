"""ONNX Runtime's library, its providers and its threads."""
