"""Who gets a place in the Engine's batch, counted in steps. The Generator is the oracle for the tokens."""

import pytest

import ortgen as og
from ortgen.api.handle import loaded_model
from ortgen.model.engine import choose_limits, create_engine, default_limits
from ortgen.model.search import set_search_options
from support.generation import BLOCK_BYTES, NO_EOS, begin, continuation, drain, random_tokens, step, tokens_of


class Groups:
    """The core's Engine, which takes a group with each turn, as the server uses it."""

    def __init__(self, model, **limits):
        self.model, loaded = model, loaded_model(model)
        self.engine = create_engine(loaded, choose_limits(default_limits(loaded), **limits), prefix_cache=True)
        self.expected, self.tokens, self.ends, self.steps = {}, {}, {}, 0

    def add(self, group, count):
        request = self.engine.open_request(0, None)
        prompt, params = random_tokens(5, request), loaded_model(self.model).new_params()
        set_search_options(params, {"max_new_tokens": count, **NO_EOS})
        self.engine.begin_turn(request, prompt, params, None, None, False, group)
        self.expected[request] = continuation(self.model, prompt, count, **NO_EOS)
        return request

    def run(self, steps=10_000):
        while steps and self.engine.has_pending_requests():
            self.engine.step()
            self.steps, steps = self.steps + 1, steps - 1
            for event in self.engine.take_events(1000):
                self.tokens.setdefault(event.request, []).append(event.token)
                self.ends[event.request] = self.steps


def test_a_request_is_served_beside_a_group_that_fills_the_batch(model):
    groups = Groups(model, max_batch_size=4)
    for _ in range(9):
        groups.add(1, 20)
    groups.run(3)
    short = groups.add(2, 5)
    groups.run()
    assert groups.ends[short] == 3 + 5
    assert groups.tokens == groups.expected


def test_rows_that_sit_out_a_pass_lose_nothing(int4):
    groups = Groups(int4, pass_budget=5)
    choices, other = [groups.add(1, 30) for _ in range(6)], groups.add(0, 20)
    groups.run()
    assert groups.ends[choices[0]] + 10 < groups.ends[choices[-1]]
    assert groups.ends[other] < 25
    assert groups.tokens == groups.expected


def test_groups_take_turns_when_there_are_more_than_places(int4):
    groups = Groups(int4, max_batch_size=2)
    requests = [[groups.add(group, 4) for _ in range(3)] for group in (1, 2, 3)]
    groups.run()
    assert groups.ends[requests[2][0]] == 2 * 4
    assert groups.tokens == groups.expected


def test_small_requests_pass_a_large_one_that_waits_for_room_and_never_starve_it(int4):
    engine = og.Engine(int4, kv_cache_bytes=8 * BLOCK_BYTES)
    prompts = [random_tokens(100, 1), random_tokens(230, 2)]
    first, large = (begin(engine, prompt, 20, **NO_EOS) for prompt in prompts)
    events, small = [], []
    for _ in range(60):  # At no step is the queue free of small ones.
        small.append(begin(engine, [5, 6], 3, **NO_EOS))
        events += step(engine)
        if len(small) == 10:
            assert (len(tokens_of(events, small[0])), tokens_of(events, large)) == (3, [])
    for request, prompt in zip((first, large), prompts, strict=True):
        assert tokens_of(events, request) == continuation(int4, prompt, 20, **NO_EOS)
    events += drain(engine)
    assert {tuple(tokens_of(events, request)) for request in small} == {(*continuation(int4, [5, 6], 3, **NO_EOS),)}


def test_the_pass_budget_sets_how_fast_a_prompt_is_read_beside_a_reply(int4):
    def steps(pass_budget):
        engine = og.Engine(int4, pass_budget=pass_budget)
        begin(engine, [5], 400, **NO_EOS)
        long = begin(engine, random_tokens(200), 1, **NO_EOS)
        return next(number for number in range(1, 400) if tokens_of(step(engine), long))

    assert steps(200) == 1
    assert 200 / 20 < steps(20) < steps(10)
    with pytest.raises(og.ArgumentError, match="pass_budget"):
        og.Engine(int4, pass_budget=0)
