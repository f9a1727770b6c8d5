"""The options that onnxruntime-genai adds for CUDA's memory arena, as the provider's own."""

import re
import warnings

from ortgen._errors import ModelError

_DEFAULT = -1
_STRATEGIES = {"0": "kNextPowerOfTwo", "1": "kSameAsRequested"}
# ONNX Runtime takes these in no provider option. They tune how the arena grows, and set no limit.
_CHUNK_SIZES = ("initial_chunk_size_bytes", "max_dead_bytes_per_chunk", "initial_growth_chunk_size_bytes")


def translate_arena_options(options: dict[str, str]) -> dict[str, str]:
    """There, `max_mem` is the limit in bytes or 0 for none, the strategy is a number, and -1 is any one's default."""
    options = dict(options)
    if (limit := _take_size(options, "max_mem")) > 0:
        options["gpu_mem_limit"] = str(limit)
    if (strategy := options.pop("arena_extend_strategy", str(_DEFAULT))) != str(_DEFAULT):
        options["arena_extend_strategy"] = _STRATEGIES.get(strategy, strategy)
    for key in _CHUNK_SIZES:
        if _take_size(options, key) != _DEFAULT:
            warnings.warn(f"ignoring the CUDA option {key}: the arena keeps its default chunk sizes", stacklevel=6)
    return options


def _take_size(options: dict[str, str], key: str) -> int:
    text = options.pop(key, str(_DEFAULT))
    if not re.fullmatch(r"-1|[0-9]{1,19}", text):
        raise ModelError(f"the CUDA option {key} is {text!r}, but must be a number of bytes, or -1 for the default")
    return int(text)
