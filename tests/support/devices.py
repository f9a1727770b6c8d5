"""The device that tests/device runs on. ORTGEN_TEST_DEVICE names it: "webgpu" or "cuda"."""

import os

import pytest

from ortgen.convert import convert
from support.checkpoints import make_checkpoint

DEVICE = os.environ.get("ORTGEN_TEST_DEVICE")
needs_device = pytest.mark.skipif(not DEVICE, reason="ORTGEN_TEST_DEVICE names no device")

# Of float16 logits whose standard deviation is 2. WebGPU also sums in float16.
TOLERANCE = 0.2


def converted(folder, family, **overrides):
    convert(make_checkpoint(folder / "in", family, **overrides), folder / "out", precision="fp16", progress=False)
    return folder / "out"


def assert_greedy(oracle, prompt, reply):
    """Each token of `reply` must be the oracle's best, or so close to it that rounding can tip the choice."""
    assert reply
    logits = oracle.logits([*prompt, *reply])[len(prompt) - 1 : -1]
    shortfalls = logits.max(axis=1) - logits[range(len(reply)), reply]
    assert (shortfalls < TOLERANCE).all(), shortfalls
