"""Greedy decoding under each penalty, against the same rules in NumPy."""

import numpy as np
import pytest

from support.checkpoints import EOS_ID
from support.generation import continuation

PROMPT = [5, 9, 5, 9, 40, 5]
# Keeps the text among a few tokens, so that it repeats itself and the penalties have work to do.
FAVOURITES = dict.fromkeys([5, 9, 40, 41, 300], 7.0)


def expected(oracle, count, options):
    tokens = list(PROMPT)
    while len(tokens) < len(PROMPT) + count:
        logits, generated = oracle.logits(tokens)[-1], tokens[len(PROMPT) :]
        for token, bias in options["logit_bias"].items():
            logits[token] += bias
        for token in set(tokens):
            logits[token] *= options.get("repetition_penalty", 1) ** (1 if logits[token] < 0 else -1)
        for token in set(generated):
            logits[token] -= options.get("presence_penalty", 0)
            logits[token] -= options.get("frequency_penalty", 0) * generated.count(token)
        if size := options.get("no_repeat_ngram_size"):
            for *head, last in zip(*(tokens[offset:] for offset in range(size)), strict=False):
                if head == tokens[len(tokens) - size + 1 :]:
                    logits[last] = -np.inf
        if logits.argmax() == EOS_ID:
            break
        tokens.append(int(logits.argmax()))
    return tokens[len(PROMPT) :]


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.6},
        {"repetition_penalty": 1.6, "presence_penalty": 0.5},
        {"presence_penalty": 3.0},
        {"frequency_penalty": 0.7},
        {"frequency_penalty": 0.2, "presence_penalty": -1.0},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"no_repeat_ngram_size": 3},
        {"logit_bias": FAVOURITES | {41: -np.inf, 17: 8}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_penalties(model, tiny_oracle, options):
    options = {"logit_bias": FAVOURITES} | options
    tokens = continuation(model, PROMPT, 30, **options)
    assert tokens == expected(tiny_oracle, 30, options)
    assert tokens != continuation(model, PROMPT, 30, logit_bias=FAVOURITES)


@pytest.mark.parametrize(("options", "count"), [({}, 0), ({"min_length": 10}, 4), ({"min_new_tokens": 7}, 7)])
def test_eos_waits_for_the_minimum_length(model, options, count):
    assert len(continuation(model, PROMPT, 30, logit_bias={EOS_ID: 100}, **options)) == count
