"""What is timed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """With no steps, the prompt is timed; else the steps after the first token."""

    title: str
    batch: int
    prompt: int
    steps: int
    sampled: bool = False


CASES = {
    "decode": Case("decode", 1, 16, 128),
    "decode_top_p": Case("top-p decode", 1, 16, 128, sampled=True),
    "prefill": Case("prefill 512", 1, 512, 0),
    "decode_at_2048": Case("decode at 2,048", 1, 2048, 48),
    "decode_batch_8": Case("batch of 8", 8, 64, 64),
}

Figures = dict[str, float]
"""Tokens a second by case, and perhaps load_s and peak_mib."""
