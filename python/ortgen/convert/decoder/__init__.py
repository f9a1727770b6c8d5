"""The graph of a decoder-only model, in the shape that onnxruntime-genai's builder gives it."""
