"""Short ways to drive a Generator and an Engine."""

import numpy as np

import ortgen as og
from support.checkpoints import VOCAB_SIZE

BLOCK_BYTES = 32 * 288  # Of the tiny int4 model: 16-bit keys and values, and their scales.
NO_EOS = {"min_length": 10**6}


def random_tokens(count, seed=0):
    """Ordinary tokens: none is special."""
    return np.random.default_rng(seed).integers(3, VOCAB_SIZE, count).tolist()


def make_params(model, *, speculation=None, guidance=None, **options):
    params = og.GeneratorParams(model)
    params.set_search_options(**options)
    if speculation:
        params.set_speculative_options(**speculation)
    if guidance:
        params.set_guidance(*guidance)
    return params


def start(model, prompt, **options):
    """A generator that has been given its prompt."""
    generator = og.Generator(model, make_params(model, **options))
    generator.append_tokens(prompt)
    return generator


def run(generator, count):
    """The first row's next `count` tokens."""
    tokens = []
    for _ in range(count):
        generator.generate_next_token()
        tokens.append(int(generator.get_next_tokens()[0]))
    return tokens


def greedy(model, prompt, count):
    return run(start(model, prompt), count)


def finish(generator):
    """Runs it to the end and returns its first sequence."""
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0).tolist()


def continuation(model, prompt, count, **options):
    """Up to `count` tokens that follow `prompt`."""
    return finish(start(model, prompt, max_new_tokens=count, **options))[len(prompt) :]


def force(generator, *tokens):
    """Makes each row generate its token of `tokens`."""
    logits = np.full(generator.get_logits().shape, -np.inf, np.float32)
    logits[np.arange(len(tokens)), 0, tokens] = 0
    generator.set_logits(logits)
    generator.generate_next_token()


def begin(engine, prompt, count, *, request=None, **options):
    """Starts a turn of up to `count` tokens, and returns its request."""
    request = request or engine.create_request()
    turn = og.TurnOptions(request)
    turn.set_search_options(max_new_tokens=count, **options)
    request.begin_turn(prompt, turn)
    return request


def step(engine):
    return list(engine.run(engine.create_event_buffer(1000)))


def drain(engine):
    """Every event until the engine is idle."""
    events = []
    while engine.has_pending_requests():
        events += step(engine)
    return events


def tokens_of(events, request):
    return [event.token for event in events if event.request is request and event.token is not None]
