"""The model families that convert, as data. A new family is a new entry in one of this folder's tables."""

from collections.abc import Mapping

from ortgen.convert.families import dense, gemma, hybrids, mixtures
from ortgen.convert.families.family import Family

FAMILIES: Mapping[str, Family] = {**dense.FAMILIES, **gemma.FAMILIES, **hybrids.FAMILIES, **mixtures.FAMILIES}

WRAPPERS: Mapping[str, tuple[str, ...]] = {
    "gemma3": ("gemma3_text",),
    "gemma4": ("gemma4_text",),
    "gemma4_unified": ("gemma4_unified_text",),
    "idefics3": ("llama", "mistral", "qwen2"),
    "lfm2_vl": ("lfm2",),
    "mistral3": ("mistral", "ministral", "ministral3"),
    "qwen2_5_vl": ("qwen2_5_vl_text",),
    "qwen3_5": ("qwen3_5_text",),
    "qwen3_5_moe": ("qwen3_5_moe_text",),
    "qwen3_vl": ("qwen3_vl_text",),
    "smolvlm": ("llama", "mistral", "qwen2"),
}
"""Model types that wrap a text model, and the types that it may have, the usual one first."""
