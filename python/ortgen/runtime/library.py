"""Finding ONNX Runtime's library, and reading settings from the environment."""

import functools
import os
from pathlib import Path

from ortgen import _core
from ortgen._errors import ArgumentError, ModelError
from ortgen.runtime.wheels import wheel_library, why_files_are_missing


@functools.cache
def load_runtime() -> str:
    """Load ONNX Runtime and return its version. Raises ModelError if it is missing or too old."""
    return _core.load_ort(os.fsencode(library_path()))


def library_path() -> Path:
    """ONNX Runtime's shared library: the one that the environment names, or else the installed wheel's."""
    if named := os.environ.get("ONNXRUNTIME_SHARED_LIBRARY_PATH"):
        return Path(named)
    if found := wheel_library():
        return found
    absent = "ONNX Runtime was not found: run `pip install onnxruntime` or set ONNXRUNTIME_SHARED_LIBRARY_PATH"
    raise ModelError(why_files_are_missing() or absent)


def integer_variable(name: str, minimum: int) -> int | None:
    """The value of an environment variable, or None if it is unset or empty."""
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < minimum:
        raise ArgumentError(f"{name} is {text!r}, but must be an integer of at least {minimum}")
    return int(text)
