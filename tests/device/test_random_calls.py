"""Random calls to a Generator and an Engine that share a pool. A device's rounding depends on the batch, so each token
is checked against the oracle's logits for the tokens that really came before it."""

import gc

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import ortgen as og
from support.devices import DEVICE, assert_greedy, needs_device
from support.generation import begin, make_params, random_tokens, run, step
from support.hooks import cache_bytes

pytestmark = needs_device

SETTINGS = settings(
    max_examples=6,
    stateful_step_count=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
# They share prefixes, and some end near the edge of a block.
STEM = random_tokens(254)
PROMPTS = st.builds(
    lambda shared, tail: STEM[:shared] + tail,
    st.sampled_from([0, 20, 254]),
    st.lists(st.integers(5, 7), min_size=1, max_size=4),
)
BUDGET = 4 * 256 * 256  # Four blocks.


class Machine(RuleBasedStateMachine):
    def __init__(self, model, oracle):
        super().__init__()
        self.model, self.oracle = model, oracle
        self.generator, self.tokens = og.Generator(model, make_params(model, speculation={"ngram_size": 2})), []
        self.engine = og.Engine(model, max_batch_size=3, max_scheduled_tokens=200, kv_cache_bytes=BUDGET)
        self.engine.set_speculative_options(ngram_size=2)
        self.histories = {}  # By request.

    @precondition(lambda self: len(self.tokens) < 100)
    @rule(prompt=PROMPTS)
    def append(self, prompt):
        self.generator.append_tokens(prompt)
        self.tokens += prompt

    @precondition(lambda self: self.tokens and not self.generator.is_done())
    @rule()
    def generate(self):
        assert_greedy(self.oracle, self.tokens, run(self.generator, 1))
        self.tokens = self.generator.get_sequence(0).tolist()

    @rule(back=st.sampled_from([1, 3, 200]))
    def rewind(self, back):
        del self.tokens[max(0, len(self.tokens) - back) :]
        self.generator.rewind_to(len(self.tokens))

    @rule(prompt=PROMPTS, count=st.integers(1, 8))
    def arrive(self, prompt, count):
        self.histories[begin(self.engine, prompt, count)] = list(prompt)

    @precondition(lambda self: self.histories)
    @rule(index=st.integers(0, 9))
    def leave(self, index):
        request = list(self.histories)[index % len(self.histories)]
        request.close()
        del self.histories[request]

    @rule(count=st.integers(1, 4))
    def serve(self, count):
        for event in (event for _ in range(count) for event in step(self.engine)):
            assert event.finish_reason is not og.FinishReason.FAILED
            if event.token is not None:
                assert_greedy(self.oracle, self.histories[event.request], [event.token])
                self.histories[event.request].append(event.token)

    def teardown(self):
        self.serve(8)
        self.generator = self.engine = self.histories = None
        gc.collect()
        assert cache_bytes(self.model) == 0


def test_random_calls(tiny_fp16, tiny_oracle):
    model = og.Model(tiny_fp16, device=DEVICE, threads=1)
    run_state_machine_as_test(lambda: Machine(model, tiny_oracle), settings=SETTINGS)
