"""How large a model will be once it is converted, estimated from what is known before its weights are fetched."""

import re
from dataclasses import dataclass

from ortgen.config.settings import Settings
from ortgen.convert.quantization_config import read_quantization
from ortgen.sources.folder import ModelFolder
from ortgen.sources.gguf_names import tag_of

_BITS = {"fp32": 32, "fp16": 16, "int8": 8, "int4": 4}
_SCALE_BITS = 0.5  # for each weight: a float16 for every 32
_STAYS_AT_4_BITS = ("Q4_0", "TQ1_0", "TQ2_0")


@dataclass(frozen=True)
class Size:
    """Of a checkpoint. Where a fact is missing, the guess is the one that makes it smallest."""

    weights: float
    bits: int = 8
    """What its weights take at int8, where those that are quantised more narrowly stay so."""

    def converted_bytes(self, precision: str) -> int:
        """In memory."""
        bits = _BITS[precision]
        return int(self.weights * (bits if bits > 8 else min(bits, self.bits) + _SCALE_BITS) / 8)


def checkpoint_size(folder: ModelFolder, file_bytes: int, counted: int | None = None) -> Size:
    """From `folder`/config.json and the size of the safetensors files, whose values may have been `counted`."""
    outer = Settings.read(folder, "config.json")
    config = outer.section("text_config").with_defaults(outer.values)
    if quantization := read_quantization(config):
        stated = config.section("quantization_config").get("bits")
        narrow = quantization.method in ("awq", "mxfp4") or stated in (2, 3, 4) or 0 < max(quantization.bits or [0]) < 5
        bits, floats = 4 if narrow else 8, _embedding_weights(config)
        weights = floats + max(file_bytes - 2 * floats, 0) * 8 / (bits + _SCALE_BITS)
        return Size(weights, 8 if quantization.has_floats else bits)
    is_half = (config.get("dtype") or config.get("torch_dtype")) in ("bfloat16", "float16")
    return Size(min(counted, file_bytes / 2) if counted else file_bytes / (2 if is_half else 4))


def _embedding_weights(config: Settings) -> int:
    """A quantised checkpoint keeps its embedding and its head as 16-bit floats."""
    tables = 2 if config.get("tie_word_embeddings") is False else 1
    return tables * config.count("vocab_size", 0, least=0) * config.count("hidden_size", 0, least=0)


def gguf_size(name: str, file_bytes: int) -> Size:
    """From the quantisation that the file's name gives."""
    tag = tag_of(name) or ""
    number = re.search(r"\d+", tag)
    bits = int(number[0]) if number else 32
    # A mixed file, such as Q4_K_M, keeps some matrices wider than its name says.
    stored = bits if bits >= 16 else bits + (_SCALE_BITS if tag in ("Q4_0", "Q8_0") else 1)
    return Size(file_bytes * 8 / stored, 4 if tag.startswith(_STAYS_AT_4_BITS) else 8)
