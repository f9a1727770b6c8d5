"""Reading and editing ONNX files."""
