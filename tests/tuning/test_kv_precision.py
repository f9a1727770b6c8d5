"""`kv_precision` trades the cache's size against a small change in the logits."""

import numpy as np
import pytest

import ortgen as og
from support.generation import random_tokens
from support.hooks import cache_bytes, new_sequence
from support.raw import all_logits, feed

TOKENS = random_tokens(200)


def cache_used(model):
    sequence = new_sequence(model)
    feed(model, (sequence, TOKENS))
    return cache_bytes(model)


def test_narrower_caches_are_smaller_and_stay_near_the_oracle(tiny_fp32, tiny_oracle):
    models = [og.Model(tiny_fp32, kv_precision=name) for name in ("fp32", "int16", "int8")]
    expected = tiny_oracle.logits(TOKENS)
    errors = [np.abs(all_logits(model, TOKENS) - expected).max() / np.abs(expected).max() for model in models]
    assert errors[0] < 1e-4 and errors[0] < errors[1] < 2e-3 and errors[1] < errors[2] < 5e-2
    sizes = [cache_used(model) for model in models]
    assert sizes[0] > sizes[1] > sizes[2]


@pytest.mark.parametrize(("threads", "chunk"), [(1, 1), (3, 7)])
def test_an_int8_cache_is_exact_too(tiny_fp32, threads, chunk):
    expected = all_logits(og.Model(tiny_fp32, kv_precision="int8", threads=1), TOKENS)
    model = og.Model(tiny_fp32, kv_precision="int8", threads=threads)
    assert np.array_equal(all_logits(model, TOKENS, chunk), expected)


def test_a_pipeline_passes_it_on(tiny_fp32):
    with pytest.raises(ValueError, match="tuned whole on the CPU, but tuned=False was given"):
        og.Pipeline(tiny_fp32, kv_precision="int8", tuned=False).complete([5, 6])


def test_an_unknown_name_is_refused(tiny_fp32):
    with pytest.raises(ValueError, match="one of int8, int16, fp32, not 'int4'"):
        og.Model(tiny_fp32, kv_precision="int4")
