"""The prefix cache and the KV budget."""

import pytest

import ortgen as og
from support.generation import NO_EOS, begin, continuation, drain, random_tokens, step, tokens_of
from support.hooks import cache_bytes

SHARED = random_tokens(100)


def cached_tokens(engine, model, prompt):
    """How much of the prompt came from the cache, having checked that the text is unchanged."""
    request = begin(engine, prompt, 6)
    events = drain(engine)
    assert tokens_of(events, request) == continuation(model, prompt, 6)
    return events[-1].usage.cached_prompt_tokens


def budget_for(model, tokens):
    engine = og.Engine(model)
    begin(engine, [5] * tokens, 1)
    drain(engine)
    return engine.get_stats().kv_bytes_cached


def test_a_later_request_reuses_exactly_the_shared_tokens(model):
    engine = og.Engine(model)
    prompts = [[*SHARED, 5, 6], [*SHARED, 7], SHARED, [*SHARED[:40], 3, *SHARED[41:]], [4, *SHARED[1:]]]
    assert [cached_tokens(engine, model, prompt) for prompt in prompts] == [0, 100, 99, 40, 0]
    assert engine.get_stats().cached_prompt_tokens == 239


@pytest.mark.parametrize("tokens_a_step", [25, 70, 400])
def test_requests_that_arrive_together_read_their_prompt_once(model, tokens_a_step):
    engine = og.Engine(model, max_scheduled_tokens=tokens_a_step, pass_budget=1000)
    requests = [begin(engine, [*SHARED, token], 6) for token in (5, 6, 7)]
    events = drain(engine)
    assert engine.get_stats().cached_prompt_tokens == 200
    assert tokens_of(events, requests[2]) == continuation(model, [*SHARED, 7], 6)


def test_without_the_prefix_cache_a_request_still_keeps_its_own(model):
    engine = og.Engine(model, prefix_cache=False, max_scheduled_tokens=10)
    request = begin(engine, SHARED, 1)
    drain(engine)
    assert cached_tokens(engine, model, SHARED) == 0
    begin(engine, [5], 1, request=request)
    assert len(step(engine)) == 1


def test_the_prefix_used_longest_ago_is_evicted_first(model):
    engine = og.Engine(model, kv_cache_bytes=budget_for(model, 256))
    first, second, third = (random_tokens(110, seed) for seed in (1, 2, 3))
    reused = [cached_tokens(engine, model, prompt) for prompt in (first, second, third, third, first)]
    assert reused == [0, 0, 0, 109, 0]


def test_a_full_budget_queues_and_pre_empts_without_changing_any_text(model):
    budget = budget_for(model, 256)
    engine = og.Engine(model, kv_cache_bytes=budget)
    options = {"do_sample": True, "random_seed": 1, **NO_EOS}
    prompts = [random_tokens(30, seed) for seed in range(6)]
    requests, events = [begin(engine, prompt, 90, **options) for prompt in prompts], []
    while engine.has_pending_requests():
        events += step(engine)
        stats = engine.get_stats()
        assert stats.kv_bytes_used + stats.kv_bytes_cached <= budget
        assert not model.info.tuned or cache_bytes(model) <= budget
    assert engine.get_stats().preemptions > 0
    for request, prompt in zip(requests, prompts, strict=True):
        assert tokens_of(events, request) == continuation(model, prompt, 90, **options)


def test_a_request_cannot_outgrow_the_budget(model):
    engine = og.Engine(model, kv_cache_bytes=budget_for(model, 256))
    assert engine.get_capabilities().max_request_length == 256
    with pytest.raises(og.ArgumentError, match="limit of 256"):
        begin(engine, [5] * 256, 1)
    begin(engine, [5] * 250, 100, **NO_EOS)
    assert [event.finish_reason for event in drain(engine)][5:] == [og.FinishReason.MAX_SESSION_TOKENS]
