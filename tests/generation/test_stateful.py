"""Random sequences of calls, against a fresh generator. On the tuned path the two agree bit for bit."""

import collections
import gc
import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import ortgen as og
from support.checkpoints import EOS_ID
from support.generation import begin, continuation, drain, force, make_params, start, step
from support.hooks import cache_bytes, tokens_lost, truncate_to_multiples
from support.hybrids import make_hybrid

SETTINGS = settings(
    max_examples=25 * int(os.environ.get("ORTGEN_FUZZ", "1")),
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
# Few distinct tokens, so that prefixes are shared and lookup finds matches.
TOKENS = st.integers(5, 7)
PROMPTS = st.builds(
    lambda run, tail: [5] * run + tail, st.sampled_from([0, 30, 45]), st.lists(TOKENS, min_size=1, max_size=9)
)
SEARCH = {"do_sample": True, "random_seed": 1, "logit_bias": {5: 9.0, 6: 9.0, 7: 9.0, EOS_ID: 7.0}}
MAX_LENGTH = 150


class GeneratorMachine(RuleBasedStateMachine):
    def __init__(self, model, reference):
        super().__init__()
        self.model, self.reference = model, reference
        self.replace()

    @rule(speculates=st.booleans())
    def replace(self, speculates=True):
        self.generator = None
        assert cache_bytes(self.model) == 0
        speculation = {"ngram_size": 2 * speculates, "cooldown": False}
        params = make_params(self.model, speculation=speculation, max_length=MAX_LENGTH, chunk_size=20, **SEARCH)
        self.generator, self.tokens = og.Generator(self.model, params), []

    @rule(prompt=PROMPTS)
    def append(self, prompt):
        if len(self.tokens) + len(prompt) > MAX_LENGTH:
            with pytest.raises(og.ArgumentError):
                self.generator.append_tokens(prompt)
        else:
            self.generator.append_tokens(prompt)
            self.tokens += prompt

    @precondition(lambda self: 0 < len(self.tokens) < MAX_LENGTH and not self.generator.is_done())
    @rule(count=st.integers(1, 6))
    def generate(self, count):
        expected = continuation(self.reference, self.tokens, count, max_length=MAX_LENGTH, **SEARCH)
        for _ in range(count):
            if not self.generator.is_done():
                self.generator.generate_next_token()
        self.tokens += expected

    @precondition(lambda self: 0 < len(self.tokens) < MAX_LENGTH and not self.generator.is_done())
    @rule(token=TOKENS)
    def set_logits(self, token):
        force(self.generator, token)
        self.tokens.append(token)

    @rule(back=st.integers(0, 40))
    def rewind(self, back):
        del self.tokens[max(0, len(self.tokens) - back) :]
        self.generator.rewind_to(len(self.tokens))

    @rule()
    def snapshot(self):
        self.generator.snapshot_state()

    @precondition(lambda self: self.tokens)
    @rule()
    def read_logits(self):
        assert (self.generator.get_logits() == start(self.reference, self.tokens).get_logits()).all()

    @invariant()
    def holds_the_tokens(self):
        assert self.generator.get_sequence(0).tolist() == self.tokens

    def teardown(self):
        self.generator = None


class EngineMachine(RuleBasedStateMachine):
    def __init__(self, model, reference, budget=192 * 256):  # Tokens, times the tiny model's bytes for each.
        super().__init__()
        self.model, self.reference, self.budget = model, reference, budget
        self.engine = og.Engine(model, max_batch_size=4, max_scheduled_tokens=24, kv_cache_bytes=self.budget)
        self.engine.set_speculative_options(ngram_size=2, min_adaptive_k=2)
        self.histories = {}  # By request.
        self.turns = collections.Counter()  # By request: the id of its last turn.
        self.awaited = {}  # By request: the tokens that its turn has yet to give.
        self.cancelled = set()  # The requests whose turn has yet to say so.

    @rule(prompt=PROMPTS, count=st.integers(1, 40), follow_up=st.booleans())
    def arrive(self, prompt, count, follow_up):
        idle = [request for request, past in self.histories.items() if request not in self.awaited and len(past) < 90]
        request = begin(self.engine, prompt, count, request=idle[0] if idle and follow_up else None, **SEARCH)
        self.turns[request] += 1
        self.histories.setdefault(request, []).extend(prompt)
        self.awaited[request] = continuation(self.reference, self.histories[request], count, **SEARCH)

    @rule(prompt=PROMPTS, count=st.integers(1, 8))
    def arrive_with_beams(self, prompt, count):
        search = {"num_beams": 2, "logit_bias": SEARCH["logit_bias"]}
        request = begin(self.engine, prompt, count, **search)
        self.turns[request], self.histories[request] = 1, list(prompt)
        self.awaited[request] = continuation(self.reference, prompt, count, **search)

    @rule(count=st.integers(1, 5))
    def run(self, count):
        for _ in range(count):
            self.check(step(self.engine))
            assert cache_bytes(self.model) <= self.budget

    @precondition(lambda self: self.awaited)
    @rule(index=st.integers(0, 9), close=st.booleans())
    def leave(self, index, close):
        request = list(self.awaited)[index % len(self.awaited)]
        if close:
            request.close()
            del self.awaited[request], self.histories[request]
        else:
            assert request.cancel_turn(self.turns[request]) == (request not in self.cancelled)
            self.cancelled.add(request)

    @precondition(lambda self: self.awaited)
    @rule(index=st.integers(0, 9), right=st.integers(0, 4), rest=st.lists(TOKENS, max_size=3))
    def offer_draft(self, index, right, rest):
        request = list(self.awaited)[index % len(self.awaited)]
        if request not in self.cancelled:
            request.set_draft_tokens(self.awaited[request][:right] + rest)

    def check(self, events):
        for event in events:
            if event.token is not None:
                assert event.token == self.awaited[event.request].pop(0)
                self.histories[event.request].append(event.token)
            if event.finish_reason:
                cancelled = event.request in self.cancelled
                assert (event.finish_reason is og.FinishReason.CANCELLED) == cancelled
                assert self.awaited.pop(event.request) == [] or cancelled
                self.cancelled.discard(event.request)

    def teardown(self):
        self.check(drain(self.engine))
        assert not self.awaited
        self.engine = self.histories = self.turns = self.cancelled = None


@pytest.mark.parametrize("machine", [GeneratorMachine, EngineMachine])
def test_random_calls(int4, machine):
    run_state_machine_as_test(lambda: machine(int4, int4), settings=SETTINGS)
    gc.collect()
    assert cache_bytes(int4) == 0


@pytest.mark.parametrize("machine", [GeneratorMachine, EngineMachine])
def test_random_calls_on_a_decoder_that_keeps_only_multiples_of_7(tiny_int4, int4, machine):
    coarse = truncate_to_multiples(og.Model(tiny_int4, threads=1), 7)
    run_state_machine_as_test(lambda: machine(coarse, int4), settings=SETTINGS)
    gc.collect()
    assert cache_bytes(coarse) == 0
    assert tokens_lost(coarse) > 100


def test_random_calls_on_a_recurrent_hybrid(tmp_path):
    folder = make_hybrid(tmp_path, "qwen3_5", "int4")
    model, reference = og.Model(folder, threads=1), og.Model(folder, threads=1)
    engine = og.Engine(reference)
    begin(engine, [5] * 60, 1)
    drain(engine)
    budget = 3 * engine.get_stats().kv_bytes_cached  # Three rows fit until one grows.
    few = settings(SETTINGS, max_examples=SETTINGS.max_examples // 2)
    run_state_machine_as_test(lambda: GeneratorMachine(model, reference), settings=few)
    run_state_machine_as_test(lambda: EngineMachine(model, reference, budget), settings=few)
    gc.collect()
    assert cache_bytes(model) == 0
