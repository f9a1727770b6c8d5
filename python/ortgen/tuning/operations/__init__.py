"""The operations, each beside the functions that read its spellings in ONNX.

An operation is a dataclass. Its name and fields go as they are to the builder that cpp/ops/operations.h lists for it.
"""
