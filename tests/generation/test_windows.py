"""The cache behind a sliding window is freed, and computed again if a rewind needs it."""

import pytest

import ortgen as og
from ortgen.convert import convert
from support.checkpoints import make_checkpoint
from support.generation import NO_EOS, begin, continuation, drain, random_tokens, start, step, tokens_of
from support.hooks import cache_bytes, new_sequence, raw_forward
from support.plain_ort import PlainOrt
from support.raw import all_logits
from support.seam import Seam

TEXT = random_tokens(1900)
LAYER_BYTES = 2 * 2 * 16 * 4  # For a token: keys and values of two heads, in float32.


def converted(root, family, **overrides):
    checkpoint = make_checkpoint(root / "in", family, max_position_embeddings=2048, **overrides)
    convert(checkpoint, root / "out", precision="fp32", progress=False)
    return root / "out"


@pytest.fixture(scope="module")
def sliding(tmp_path_factory):
    """Both layers see 8 positions."""
    return og.Model(converted(tmp_path_factory.mktemp("sliding"), "mistral"), threads=1)


@pytest.fixture(scope="module")
def mixed_folder(tmp_path_factory):
    """One layer sees 40 positions, and the other all."""
    return converted(tmp_path_factory.mktemp("mixed"), "gemma3_text", head_dim=16, sliding_window=40)


@pytest.fixture(scope="module")
def mixed(mixed_folder):
    return og.Model(mixed_folder, threads=1)


def test_only_layers_that_see_everything_keep_everything(sliding, mixed):
    for model, tokens in ((sliding, 2 * 64), (mixed, 1024 + 96)):
        sequence = new_sequence(model)
        for first in range(0, 1024, 64):
            raw_forward(model, [(sequence, TEXT[first : first + 64], 0)])
        assert cache_bytes(model) == tokens * LAYER_BYTES


def test_batches_forks_and_rewinds_match_plain_onnx_runtime(mixed, mixed_folder):
    seam = Seam(mixed, PlainOrt(mixed_folder).logits, coarse=True)
    seam.wander(150, longest=400, first=300)
    assert cache_bytes(mixed) == 0


def test_a_short_rewind_keeps_its_cache_and_a_long_one_goes_back_to_a_mark(mixed):
    sequence = new_sequence(mixed)
    sequence.mark(300)
    raw_forward(mixed, [(sequence, TEXT[:1000], 0)])
    assert [sequence.truncate(length) for length in (960, 700, 300, 100)] == [960, 320, 300, 0]


def test_rewinding_past_the_window_repeats_the_logits(mixed):
    expected, generator = all_logits(mixed, TEXT[:700]), start(mixed, TEXT[:700])
    for length in (699, 660, 400, 33):
        generator.rewind_to(length)
        assert (generator.get_logits()[0, 0] == expected[length - 1]).all()


def test_a_text_may_be_longer_than_the_budget_would_hold_whole(sliding):
    budget = 2 * 384 * 2 * LAYER_BYTES
    engine = og.Engine(sliding, kv_cache_bytes=budget, max_scheduled_tokens=64)
    assert engine.get_capabilities().max_request_length == 2048
    prompts = [TEXT, TEXT[::-1], TEXT[1:]]
    requests, events = [begin(engine, prompt, 40, **NO_EOS) for prompt in prompts], []
    assert engine.get_stats().running == 2
    while engine.has_pending_requests():
        events += step(engine)
        assert cache_bytes(sliding) <= budget
    for request, prompt in zip(requests, prompts, strict=True):
        assert tokens_of(events, request) == continuation(sliding, prompt, 40, **NO_EOS)


def test_a_prompt_is_reused_after_a_reply_longer_than_the_window(mixed):
    engine = og.Engine(mixed)
    begin(engine, TEXT[:300], 200, **NO_EOS)
    drain(engine)
    request = begin(engine, [*TEXT[:298], 5, 6], 10)
    events = drain(engine)
    assert tokens_of(events, request) == continuation(mixed, [*TEXT[:298], 5, 6], 10)
    assert events[-1].usage.cached_prompt_tokens == 298
