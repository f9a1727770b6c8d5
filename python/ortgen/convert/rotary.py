"""Rotary position embeddings and their scalings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ortgen.config.settings import Settings
from ortgen.convert.arrays import Floats
from ortgen.convert.families.family import Family


@dataclass(frozen=True)
class Rotary:
    """How a layer rotates its queries and keys. Layers with equal values share their tables."""

    frequencies: tuple[float, ...]  # radians per position, one per rotated pair
    magnitude: float = 1.0
    reach: int = 0  # the context length that the scaling provides, where it says so
    # LongRoPE: a sequence longer than switch_length uses long_frequencies, at all of its positions.
    switch_length: int = 0
    long_frequencies: tuple[float, ...] = ()
    # Ministral 3: queries grow with the logarithm of how many times a position passes query_period.
    query_growth: float = 0.0
    query_period: int = 1

    def query_factors(self, length: int) -> Floats:
        """What the queries at each position are multiplied by."""
        return (1 + self.query_growth * np.log1p(np.arange(length) // self.query_period)).astype(np.float32)

    def tables(self, length: int, *, long: bool = False) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Cosines and sines, each [length, pairs]."""
        # The angles are rounded to float32, as they were in training.
        frequencies = np.array(self.long_frequencies if long else self.frequencies, np.float32)
        angles = np.outer(np.arange(length, dtype=np.float32), frequencies)
        return np.cos(angles) * np.float32(self.magnitude), np.sin(angles) * np.float32(self.magnitude)


def read_rotary(config: Settings, head_size: int, family: Family, *, sliding: bool) -> Rotary:
    """The rotary embedding of the sliding or the full layers, from a config of transformers 4 or 5."""
    rope = _parameters(config, sliding)
    kind = str(rope.get("rope_type") or rope.get("type") or "default")
    part = rope.number("partial_rotary_factor", 1.0) if family.honours("partial_rotary_factor") else 1.0
    width = head_size if kind == "proportional" else int(head_size * part)
    if width % 16 or not 0 < width <= head_size or head_size % 16:
        config.refuse(
            f"ONNX Runtime's rotary attention needs multiples of 16, not {width} rotated values in heads of {head_size}"
        )
    scaling = _SCALINGS.get(family.rotary_aliases.get(kind, kind))
    if scaling is None:
        config.refuse(f"the rotary scaling {kind!r} is not supported; these are: {', '.join(_SCALINGS)}")
    exponents = np.arange(0, width, 2, dtype=np.float32) / np.float32(width)
    if (theta := rope.number("rope_theta", 1e4)) <= 1:
        config.refuse(f"rope_theta must be more than 1, not {theta}")
    rotary = scaling(1 / np.float32(theta) ** exponents, rope)
    if not config.get("llama_4_scaling_beta"):
        return rotary
    period = rope.count("original_max_position_embeddings")
    return replace(rotary, query_growth=config.number("llama_4_scaling_beta"), query_period=period)


def _parameters(config: Settings, sliding: bool) -> Settings:
    local = sliding and config.get("rope_local_base_freq") is not None  # Gemma 3 scales only its full layers
    rope = config.section("rope_parameters")
    if "full_attention" in rope.values or "sliding_attention" in rope.values:
        rope = rope.section("sliding_attention" if sliding else "full_attention")
    elif rope.values and config.get("rope_local_base_freq") is not None:
        config.refuse("rope_parameters must have a full_attention and a sliding_attention section in this family")
    elif scaling := config.section("rope_scaling").values:
        kept, replaced = {"rope_theta": 1e4, **config.values}, {*scaling, "rope_type"}
        if lost := [key for key in rope.values if key not in replaced and kept.get(key) != rope.get(key)]:
            config.refuse(f"rope_scaling makes transformers drop {lost[0]} of rope_parameters: keep one of the two")
    if not local:
        rope = config.section("rope_scaling").with_defaults(rope.values)
    context = config.count("max_position_embeddings")
    trained = config.get("original_max_position_embeddings") or rope.get("original_max_position_embeddings")
    lengths = {"max_position_embeddings": context, "original_max_position_embeddings": trained or context}
    return Settings({**rope.values, **lengths}, config.path).with_defaults(
        {
            "rope_theta": config.get("rope_local_base_freq" if local else "rope_theta"),
            "partial_rotary_factor": config.get("partial_rotary_factor"),
        }
    )


def _unscaled(base: Floats, rope: Settings) -> Rotary:
    return Rotary(tuple(base))


def _linear(base: Floats, rope: Settings) -> Rotary:
    return Rotary(tuple(base / rope.number("factor")))


def _proportional(base: Floats, rope: Settings) -> Rotary:
    """The whole head's frequencies, of which only the fastest turn."""
    turning = np.arange(len(base)) < int(rope.number("partial_rotary_factor", 1) * len(base))
    return Rotary(tuple(base * turning / rope.number("factor", 1)))


def _ntk_alpha(base: Floats, rope: Settings) -> Rotary:
    """The slowest pair is slowed by `alpha`, and the others by less."""
    return Rotary(tuple(base / rope.number("alpha", 1) ** (np.arange(len(base)) / (len(base) - 1))))


def _llama3(base: Floats, rope: Settings) -> Rotary:
    turns = base * rope.count("original_max_position_embeddings") / (2 * math.pi)
    few, many = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    kept = np.clip((turns - few) / max(many - few, 1e-6), 0, 1)
    return Rotary(tuple(base * (kept + (1 - kept) / rope.number("factor"))))


def _yarn(base: Floats, rope: Settings) -> Rotary:
    trained = rope.count("original_max_position_embeddings")
    factor = rope.number("factor", rope.count("max_position_embeddings") / trained)

    def pair_that_turns(times: float) -> float:
        return len(base) * math.log(trained / (2 * math.pi * times), rope.number("rope_theta", 1e4))

    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first, last = pair_that_turns(rope.number("beta_fast", 32)), pair_that_turns(rope.number("beta_slow", 1))
    if rope.get("truncate") is not False:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(base) - 1)
    slowed = np.clip((np.arange(len(base)) - first) / (last - first or 1e-3), 0, 1)
    magnitude = gain(1)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        magnitude = gain(rope.number("mscale")) / gain(rope.number("mscale_all_dim"))
    frequencies = tuple(base * (1 - slowed + slowed / factor))
    return Rotary(frequencies, rope.number("attention_factor", magnitude), reach=int(trained * factor))


def _longrope(base: Floats, rope: Settings) -> Rotary:
    trained, context = rope.count("original_max_position_embeddings"), rope.count("max_position_embeddings")
    factor = max(rope.number("factor", context / trained), 1)
    magnitude = rope.number("attention_factor", math.sqrt(1 + math.log(factor, max(trained, 2))))
    short, long = (tuple(base / np.array(rope.numbers(key, len(base)))) for key in ("short_factor", "long_factor"))
    if context <= trained:
        return Rotary(short, magnitude)
    return Rotary(short, magnitude, switch_length=trained, long_frequencies=long)


_SCALINGS: Mapping[str, Callable[[Floats, Settings], Rotary]] = {
    "default": _unscaled,
    "dynamic": _unscaled,  # it only departs from the default past max_position_embeddings, where the context ends
    "linear": _linear,
    "llama3": _llama3,
    "longrope": _longrope,
    "ntk_alpha": _ntk_alpha,
    "proportional": _proportional,
    "yarn": _yarn,
}
