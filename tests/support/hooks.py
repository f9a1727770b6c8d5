"""The core's test hooks, taking the public `Model`."""

from ortgen._core import _testing
from ortgen.api.handle import loaded_model

copied_bytes, Scheduler = _testing.copied_bytes, _testing.Scheduler


def new_sequence(model, conditioning=None):
    return _testing.RawSequence(loaded_model(model).core, conditioning)


def raw_forward(model, feeds, capture_batch_size=0):
    """The logits of (sequence, tokens, logit rows) feeds, run in one pass."""
    return _testing.raw_forward(loaded_model(model).core, feeds, capture_batch_size)


def cache_bytes(model):
    return _testing.cache_bytes(loaded_model(model).core)


def truncate_to_multiples(model, multiple):
    """Makes a new model's sequences keep only multiples of `multiple` tokens when they are cut."""
    _testing.truncate_to_multiples(loaded_model(model).core, multiple)
    return model


def tokens_lost(model):
    return _testing.tokens_lost(loaded_model(model).core)
