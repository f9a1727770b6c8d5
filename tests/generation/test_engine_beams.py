"""Beam search in the Engine gives what a Generator's does, which tests/search checks against a plain search."""

import pytest

import ortgen as og
from support.checkpoints import EOS_ID
from support.generation import BLOCK_BYTES, begin, continuation, drain, random_tokens, step, tokens_of
from support.hooks import cache_bytes

PROMPTS = [random_tokens(length, seed=length) for length in (3, 40, 70)]


@pytest.mark.parametrize("search", [{}, {"logit_bias": {EOS_ID: 6.0}}, {"early_stopping": False, "length_penalty": 2}])
def test_beams_share_steps_with_other_turns(model, search):
    engine = og.Engine(model, max_scheduled_tokens=32)
    engine.set_speculative_options(ngram_size=2)
    cases = list(zip(PROMPTS, (3, 1, 4), strict=True))
    requests = [begin(engine, prompt, 12, num_beams=beams, **search) for prompt, beams in cases]
    assert engine.get_stats().running == 3
    events = drain(engine)
    for request, (prompt, beams) in zip(requests, cases, strict=True):
        expected = continuation(model, prompt, 12, num_beams=beams, **search)
        last = [event for event in events if event.request is request][-1]
        assert tokens_of(events, request) == expected
        assert last.finish_reason.name == ("MAX_GENERATED_TOKENS" if len(expected) == 12 else "EOS")


def test_the_conversation_goes_on_from_the_best_beam(int4):
    engine = og.Engine(int4)
    request = begin(engine, PROMPTS[1], 8, num_beams=3)
    reply = tokens_of(drain(engine), request)
    assert reply != continuation(int4, PROMPTS[1], 8)
    begin(engine, [9], 5, request=request)
    assert tokens_of(drain(engine), request) == continuation(int4, [*PROMPTS[1], *reply, 9], 5)
    assert engine.get_stats().generated_tokens == 13


def test_beams_that_are_pre_empted_resume(int4):
    engine = og.Engine(int4, kv_cache_bytes=7 * BLOCK_BYTES)
    first, beams = begin(engine, PROMPTS[0], 90, min_new_tokens=90), begin(engine, PROMPTS[0], 50, num_beams=3)
    events = []
    while engine.has_pending_requests():
        events += step(engine)
        assert cache_bytes(int4) <= 7 * BLOCK_BYTES
    assert engine.get_stats().preemptions > 0
    assert tokens_of(events, first) == continuation(int4, PROMPTS[0], 90, min_new_tokens=90)
    assert tokens_of(events, beams) == continuation(int4, PROMPTS[0], 50, num_beams=3)


def test_beams_that_could_not_all_fit_run_alone(int4):
    engine = og.Engine(int4, kv_cache_bytes=4 * BLOCK_BYTES)
    request = begin(engine, PROMPTS[2], 6, num_beams=4)
    assert tokens_of(drain(engine), request) == continuation(int4, PROMPTS[2], 6, num_beams=4)


def test_cancelled_beams_leave_only_the_prompt(int4):
    engine = og.Engine(int4)
    request = begin(engine, PROMPTS[0], 20, num_beams=3)
    assert step(engine) == step(engine) == []
    assert request.cancel_turn(1)
    assert [event.finish_reason for event in drain(engine)] == [og.FinishReason.CANCELLED]
    begin(engine, [9], 5, request=request)
    assert tokens_of(drain(engine), request) == continuation(int4, [*PROMPTS[0], 9], 5)


def test_beams_have_no_log_probabilities(int4):
    request = og.Engine(int4).create_request()
    options = og.TurnOptions(request)
    options.set_search_options(num_beams=2)
    options.set_logprobs(1)
    with pytest.raises(og.ArgumentError, match="log-probabilities need num_beams=1"):
        request.begin_turn([5], options)
