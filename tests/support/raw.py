"""Drives a model's decoder directly, below the search."""

import numpy as np

from support.hooks import new_sequence, raw_forward


def feed(model, *feeds):
    """Every new position's logits, for (sequence, tokens) pairs run in one pass."""
    logits = raw_forward(model, [(sequence, tokens, len(tokens)) for sequence, tokens in feeds])
    return np.reshape(logits, (-1, model.vocab_size))


def all_logits(model, tokens, chunk=None):
    """[len(tokens), vocabulary], from a new sequence that is fed `chunk` tokens at a time."""
    sequence, chunk = new_sequence(model), chunk or len(tokens)
    return np.concatenate([feed(model, (sequence, tokens[i : i + chunk])) for i in range(0, len(tokens), chunk)])
