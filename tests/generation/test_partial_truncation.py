"""A decoder may keep less than it is asked to. test_stateful.py has the random calls; these are the other uses."""

import numpy as np
import pytest

import ortgen as og
from support.generation import NO_EOS, begin, drain, random_tokens, run, start, tokens_of
from support.hooks import new_sequence, raw_forward, tokens_lost, truncate_to_multiples

PROMPT = random_tokens(20)


@pytest.fixture(params=[True, False], ids=["tuned", "stock"])
def coarse(request, tiny_fp32):
    model = truncate_to_multiples(og.Model(tiny_fp32, threads=1, tuned=request.param), 7)
    yield model
    assert tokens_lost(model) > 0


def test_truncate_says_what_it_kept(coarse):
    sequence = new_sequence(coarse)
    raw_forward(coarse, [(sequence, PROMPT, 0)])
    assert [sequence.truncate(length) for length in (25, 20, 19, 6)] == [20, 20, 14, 0]


def test_the_last_passs_tensors_are_those_of_its_own_tokens(coarse, tiny_fp32, tiny_oracle):
    generator, plain = start(coarse, PROMPT[:17]), start(og.Model(tiny_fp32, threads=1), PROMPT[:17])
    generator.append_tokens(PROMPT[17:])
    plain.append_tokens(PROMPT[17:])
    np.testing.assert_allclose(generator.get_output("logits")[0], tiny_oracle.logits(PROMPT)[17:], atol=2e-4)
    name = "past_key_values.1.key"
    np.testing.assert_allclose(generator.get_input(name), plain.get_input(name), atol=2e-4)


def test_rejected_drafts_cost_no_token(coarse, tiny_oracle):
    prompt = PROMPT[:4] * 5
    generator = start(coarse, prompt, speculation={"ngram_size": 2, "cooldown": False}, chunk_size=3, **NO_EOS)
    assert run(generator, 30) == tiny_oracle.greedy(prompt, 30)


@pytest.mark.parametrize("tokens_a_step", [1, 256])
def test_a_prefix_hit_counts_only_what_was_kept(coarse, tiny_oracle, tokens_a_step):
    engine = og.Engine(coarse, max_scheduled_tokens=tokens_a_step)
    begin(engine, PROMPT, 2)
    drain(engine)
    request = begin(engine, [*PROMPT[:17], 9], 5)
    events = drain(engine)
    assert tokens_of(events, request) == tiny_oracle.greedy([*PROMPT[:17], 9], 5)
    assert events[-1].usage.cached_prompt_tokens == 14
