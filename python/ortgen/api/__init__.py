"""The API that mirrors onnxruntime-genai."""
