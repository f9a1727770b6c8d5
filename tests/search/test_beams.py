"""Beam search against a plain one in NumPy. The reference suite compares it with transformers."""

import numpy as np
import pytest

from support.checkpoints import EOS_ID, PAD_ID, VOCAB_SIZE
from support.generation import finish, make_params, start
from support.oracle import log_softmax

PROMPT = [5, 9, 77]
COUNT = 9
EOS_BIAS = 4.0  # Makes hypotheses end at different lengths.


def plain_beam_search(oracle, prompt, width, length_penalty, early_stopping):
    live, finished = [(0.0, [])], []
    for length in range(1, COUNT + 1):
        candidates = []
        for score, tokens in live:
            logprobs = log_softmax(oracle.logits(prompt + tokens)[-1])
            logprobs[EOS_ID] += EOS_BIAS
            candidates += [(score + logprobs[token], [*tokens, token]) for token in range(VOCAB_SIZE)]
        candidates.sort(reverse=True)
        ended = [(score, tokens) for score, tokens in candidates[:width] if tokens[-1] == EOS_ID or length == COUNT]
        finished += [(score / length**length_penalty, tokens) for score, tokens in ended]
        finished = sorted(finished, reverse=True)[:width]
        live = [candidate for candidate in candidates if candidate[1][-1] != EOS_ID][:width]
        if len(finished) == width and (early_stopping or live[0][0] / length**length_penalty <= finished[-1][0]):
            break
    return [prompt + tokens for _, tokens in finished]


def beam_options(**more):
    options = {"num_beams": 3, "num_return_sequences": 3, "max_new_tokens": COUNT, "logit_bias": {EOS_ID: EOS_BIAS}}
    return options | more


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("length_penalty", [-0.5, 0.0, 1.0, 2.0])
def test_ranked_hypotheses(model, tiny_oracle, length_penalty, early_stopping):
    expected = plain_beam_search(tiny_oracle, PROMPT, 3, length_penalty, early_stopping)
    options = beam_options(length_penalty=length_penalty, early_stopping=early_stopping)

    generator = start(model, PROMPT, **options)
    finish(generator)
    today = [generator.get_sequence(rank).tolist() for rank in range(3)]
    assert today == [tokens[:-1] if tokens[-1] == EOS_ID else tokens for tokens in expected]

    params = make_params(model, **options)
    params.input_ids = PROMPT
    width = max(map(len, expected))
    assert model.generate(params) == [tokens + [PAD_ID] * (width - len(tokens)) for tokens in expected]


def test_each_prompt_of_a_batch_searches_as_it_would_alone(model, tiny_oracle):
    prompts = [PROMPT, [200], [31, 32, 33, 34, 35]]
    generator = start(model, prompts, **beam_options(num_return_sequences=2))
    assert generator.get_logits().shape == (9, 1, VOCAB_SIZE)
    finish(generator)
    for index, prompt in enumerate(prompts):
        for rank, tokens in enumerate(plain_beam_search(tiny_oracle, prompt, 3, 1.0, True)[:2]):
            generated = [token for token in tokens[len(prompt) :] if token != EOS_ID]
            assert generator.get_sequence(2 * index + rank)[5:].tolist() == generated


def test_reading_a_sequence_does_not_end_the_search(model):
    generator = start(model, PROMPT, **beam_options())
    while not generator.is_done():
        assert generator.get_sequence(2)[:3].tolist() == PROMPT
        generator.generate_next_token()
    assert finish(generator) == finish(start(model, PROMPT, **beam_options()))


def test_fewer_possible_tokens_than_beams(model):
    banned = {token: -np.inf for token in range(VOCAB_SIZE) if token != 7}
    assert finish(start(model, PROMPT, **beam_options(logit_bias=banned))) == PROMPT + [7] * COUNT
