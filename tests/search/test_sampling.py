"""Draws from chosen logits, against a sampler that sorts."""

import numpy as np
import pytest

import ortgen as og
from support.checkpoints import VOCAB_SIZE
from support.generation import NO_EOS, continuation, finish, start

ROWS, STEPS = 500, 10


def expected_probabilities(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    order = np.argsort(-logits, kind="stable")
    weights = np.exp((logits[order].astype(np.float64) - logits.max()) / temperature)
    weights[top_k or len(weights) :] = 0
    weights[np.cumsum(weights) - weights >= top_p * weights.sum()] = 0
    weights[weights < min_p] = 0
    probabilities = np.zeros(len(logits))
    probabilities[order] = weights / weights.sum()
    return probabilities


def draw(model, logits, steps=STEPS, **options):
    generator = start(model, [[5]] * ROWS, **{"do_sample": True, "random_seed": 1, "top_k": 0, "top_p": 1} | options)
    drawn = []
    for _ in range(steps):
        generator.set_logits(np.tile(logits, ROWS))
        generator.generate_next_token()
        drawn += generator.get_next_tokens().tolist()
    return np.bincount(drawn, minlength=VOCAB_SIZE)


def make_logits(shape):
    noise = np.random.default_rng(3).standard_normal(VOCAB_SIZE).astype(np.float32)
    logits = {"peaked": 3 * noise, "flat": 0.1 * noise, "tied": np.round(noise), "uniform": 0 * noise}[shape]
    logits[:3] = -np.inf  # The special tokens.
    return logits


@pytest.mark.parametrize("shape", ["peaked", "flat", "tied", "uniform"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.6},
        {"top_k": 7},
        {"top_p": 0.8},
        {"top_p": 0.05},
        {"min_p": 0.3},
        {"temperature": 1.5, "top_k": 90, "top_p": 0.71, "min_p": 0.05},
    ],
    ids=str,
)
def test_draws_follow_the_filtered_distribution(model, shape, options):
    logits = make_logits(shape)
    expected = expected_probabilities(logits, **options) * ROWS * STEPS
    counts = draw(model, logits, **options)

    assert not counts[expected == 0].any()
    assert counts[expected > 12].all()
    common = expected > 5
    chi_square = ((counts - expected)[common] ** 2 / expected[common]).sum()
    assert chi_square < common.sum() + 5 * np.sqrt(2 * common.sum())


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": False},
        {"temperature": 0},
        {"top_k": 1},
        {"top_p": 0},
        {"top_p": 1e-30},
        {"top_p": 1e-50, "top_k": 50},
        {"min_p": 1},
    ],
)
def test_settings_that_leave_only_the_top_token(model, options):
    logits = make_logits("flat")
    assert draw(model, logits, steps=1, **options)[logits.argmax()] == ROWS


@pytest.mark.parametrize("top_k", [0, 5])
def test_an_infinite_logit_always_wins(model, top_k):
    logits = make_logits("flat")
    logits[300] = np.inf
    assert draw(model, logits, steps=1, top_k=top_k)[300] == ROWS


@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_k": 0, "top_p": 0.9}, {"do_sample": True}])
def test_banning_every_token_raises_and_loses_nothing(model, options):
    options = options | {"random_seed": 4, "max_new_tokens": 5}
    generator = start(model, [5, 6], **options)
    generator.set_logits(np.full(VOCAB_SIZE, -np.inf))
    with pytest.raises(og.ArgumentError, match="no token can come next"):
        generator.generate_next_token()
    assert finish(generator) == finish(start(model, [5, 6], **options))


def test_a_seed_fixes_the_text_and_no_seed_does_not(model):
    def text(seed):
        return continuation(model, [5], 20, do_sample=True, random_seed=seed, **NO_EOS)

    assert text(0) == text(0)
    assert text(0) != text(1)
    assert text(-1) != text(-1)


@pytest.mark.parametrize("seed", [7, -1])
def test_a_retry_after_rewinding_repeats_only_with_a_seed(model, seed):
    generator = start(model, [5, 6], do_sample=True, random_seed=seed, max_length=24, **NO_EOS)
    first = finish(generator)
    generator.rewind_to(4)
    assert (finish(generator) == first) == (seed >= 0)
