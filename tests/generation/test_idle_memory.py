"""What an idle Pipeline keeps. benchmarks/idle_memory.py measures the memory that goes back to the system."""

import pytest

import ortgen as og
from ortgen.tasks.text import pipeline
from support.generation import random_tokens
from support.hooks import cache_bytes

PROMPTS = [random_tokens(90, seed) for seed in range(6)]
ENTRY_BYTES = 96 * 512  # The blocks of one prompt and its reply, in the tiny float32 model.


@pytest.mark.parametrize(
    ("idle_bytes", "options", "kept"),
    [(3 * ENTRY_BYTES, {}, 3), (1, {}, 1), (1, {"kv_cache_bytes": 1 << 20}, 6)],
)
def test_it_forgets_its_oldest_prompts_unless_it_was_given_a_budget(tiny_fp32, monkeypatch, idle_bytes, options, kept):
    monkeypatch.setattr(pipeline, "_IDLE_CACHE_BYTES", idle_bytes)
    pipe = og.Pipeline(tiny_fp32, threads=1, lookup=False, **options)
    replies = [pipe.complete(prompt, max_new_tokens=4).tokens for prompt in PROMPTS]
    assert cache_bytes(pipe.model) == kept * ENTRY_BYTES
    assert [pipe.complete(prompt, max_new_tokens=4).tokens for prompt in PROMPTS] == replies
