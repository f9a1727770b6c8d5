import numpy as np
import pytest

import ortgen as og
from support.generation import random_tokens
from support.oracle import log_softmax

TEXTS = [random_tokens(length, seed=length) for length in (7, 1, 512, 2, 257, 40)]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_scores_are_the_oracles(model, tiny_oracle, batch_size):
    for text, scores in zip(TEXTS, og.score(model, TEXTS, batch_size=batch_size), strict=True):
        expected = log_softmax(tiny_oracle.logits(text))[np.arange(len(text) - 1), text[1:]]
        assert scores.dtype == np.float32
        np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_logits_of_every_position(model, tiny_oracle):
    np.testing.assert_allclose(og.position_logits(model, TEXTS[4]), tiny_oracle.logits(TEXTS[4]), atol=1e-3)


@pytest.mark.parametrize(("text", "message"), [([], "empty"), ([5, 384], "384"), ([5] * 513, "513 tokens.*512")])
def test_bad_texts(int4, text, message):
    with pytest.raises(og.ArgumentError, match=message):
        og.score(int4, [[5, 6], text])
    with pytest.raises(og.ArgumentError, match=message):
        og.position_logits(int4, text)
