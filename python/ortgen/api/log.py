"""The debugging log. It is off until `set_log_options(enabled=True, ...)`."""

import atexit
import os
from collections.abc import Callable

from ortgen import _core
from ortgen._errors import ArgumentError


def set_log_options(**options: bool | str | os.PathLike[str]) -> None:
    """Choose what is logged, for the whole process. Options that are not named keep their values.

    `filename` sends the log to a file; an empty one restores stderr. The rest are booleans: `enabled` (the master
    switch), `ansi_tags`, `warning`, `value_stats` (these three start on), `generate_next_token`, `append_next_tokens`,
    `hit_eos`, `hit_max_length`, `model_input_values`, `model_output_shapes`, `model_output_values`, `model_logits`,
    and `ort_lib` (ONNX Runtime's own messages, from models loaded afterwards).
    """
    filename = options.pop("filename", None)
    if not isinstance(filename, str | os.PathLike | None):
        raise ArgumentError(f"the log option filename must be a path, not {filename!r}")
    for name, value in options.items():
        if not isinstance(value, bool):
            raise ArgumentError(f"the log option {name} must be True or False, not {value!r}")
    flags = {name: bool(value) for name, value in options.items()}
    _core.set_log_options(flags, None if filename is None else os.fsencode(filename))


def set_log_callback(callback: Callable[[str], object] | None) -> None:
    """Pass each log entry to `callback`, in place of stderr or the file. None restores stderr."""
    if callback is not None and not callable(callback):
        raise ArgumentError(f"the log callback must be callable or None, not {callback!r}")
    _core.set_log_callback(callback)
    # The core outlives the interpreter, and must not call into it then.
    atexit.unregister(_forget_callback)
    atexit.register(_forget_callback)


def _forget_callback() -> None:
    # Another thread may be halfway through an entry, which must not reach stderr.
    _core.set_log_options({"enabled": False}, os.fsencode(os.devnull))
