"""Each mistake is named, and the generator then goes on as if it had not been made."""

import os
import re

import numpy as np
import pytest

import ortgen as og
from support.generation import finish, make_params, start

MISTAKES = [
    ("append_tokens", [[]], "got 0 tokens"),
    ("append_tokens", [np.zeros((0, 4), int)], "got 0 tokens"),
    ("append_tokens", [[5, 384]], "384 at position 1 is outside the vocabulary of 384"),
    ("append_tokens", [[-1]], "token id -1"),
    ("append_tokens", [[2**32 + 5]], "4294967301 does not fit"),
    ("append_tokens", [[2**70]], "at most 32 bits"),
    ("append_tokens", [[5.5]], "float64"),
    ("append_tokens", [[np.nan]], "float64"),
    ("append_tokens", [[True]], "bool"),
    ("append_tokens", ["text"], "integer token ids"),
    ("append_tokens", [None], "integer token ids"),
    ("append_tokens", [[5, [6]]], "regular array"),
    ("append_tokens", [np.ones((1, 1, 1), int)], "got rank 3"),
    ("append_tokens", [[[5], [6]]], "cannot append 2 rows"),
    ("append_tokens", [[5] * 8], "size (8) + current sequence length (3) exceeds max length (10)"),
    ("rewind_to", [4], "rewind to 4 tokens: there are only 3"),
    ("rewind_to", [-1], "got -1"),
    ("rewind_to", [1.5], "got 1.5"),
    ("get_sequence", [1], "index 1 is out of range"),
    ("get_sequence", [-1], "got -1"),
    ("set_logits", [np.zeros(5)], "needs 384 values (1 x 384); got 5"),
    ("set_logits", [np.full(384, np.nan)], "NaN at index 0"),
    ("set_logits", ["high"], "real numbers"),
    ("get_input", ["nothing"], "no input named 'nothing'"),
    ("get_output", ["nothing"], "no output named 'nothing'"),
    ("set_model_input", ["nothing", np.zeros(1)], "no input named 'nothing'"),
    ("set_model_input", ["nothing", "text"], "numbers or booleans"),
    ("set_runtime_option", ["nothing", "1"], "unknown runtime option 'nothing'"),
]


@pytest.mark.parametrize(("call", "arguments", "message"), MISTAKES)
def test_a_mistake_changes_nothing(model, tiny_oracle, call, arguments, message):
    generator = start(model, [5, 6, 7], max_length=10)
    with pytest.raises(og.ArgumentError, match=re.escape(message)) as raised:
        getattr(generator, call)(*arguments)
    assert isinstance(raised.value, RuntimeError)
    assert isinstance(raised.value, ValueError)
    assert finish(generator) == [5, 6, 7, *tiny_oracle.greedy([5, 6, 7], 7)]


@pytest.mark.parametrize("call", ["generate_next_token", "compute_logits", "get_logits", "device_logits"])
def test_calls_that_need_a_prompt(model, call):
    with pytest.raises(og.ArgumentError, match="needs a prompt"):
        getattr(og.Generator(model, og.GeneratorParams(model)), call)()


@pytest.mark.parametrize("limit", [{"max_length": 5}, {"max_new_tokens": 2}])
def test_generating_past_the_limit(model, limit):
    generator = start(model, [5, 6, 7], **limit)
    finish(generator)
    with pytest.raises(og.ArgumentError, match=f"at 5 tokens, the limit that {next(iter(limit))} sets"):
        generator.generate_next_token()


@pytest.mark.parametrize(
    ("prompt", "message"), [([], "empty"), ([[5], []], "empty"), ([999], "999"), ([5] * 10, r"max_length \(10\)")]
)
def test_a_bad_early_prompt(model, prompt, message):
    params = make_params(model, max_length=10)
    params.input_ids = prompt
    with pytest.raises(og.ArgumentError, match=message):
        og.Generator(model, params)


def test_a_flat_prompt_must_divide_into_the_batch(model):
    with pytest.raises(og.ArgumentError, match="3 tokens does not divide into batch_size=2"):
        start(model, [5, 6, 7], batch_size=2)


@pytest.mark.parametrize(("prompt", "options"), [([[5, 6], [7, 8]], {}), ([5, 6], {"num_beams": 2})])
def test_batches_and_beams_neither_grow_nor_rewind_partly(model, prompt, options):
    generator = start(model, prompt, **options)
    generator.generate_next_token()
    with pytest.raises(og.ArgumentError, match="takes its prompt once"):
        generator.append_tokens(prompt)
    with pytest.raises(og.ArgumentError, match="only be rewound to 0"):
        generator.rewind_to(1)


def test_objects_of_the_wrong_class(model):
    for make in [lambda: og.GeneratorParams(None), lambda: og.Generator(model, None), lambda: og.Engine("path")]:
        with pytest.raises(og.ArgumentError, match="must be of type"):
            make()


def test_a_view_of_more_elements_than_memory_holds(model):
    generator = start(model, [5])
    with pytest.raises(MemoryError):
        generator.set_model_input("nothing", np.broadcast_to(0, 2**58))


@pytest.mark.skipif("ORTGEN_SANITIZED" in os.environ, reason="a sanitizer aborts where operator new would throw")
def test_more_empty_rows_than_memory_holds(model):
    generator = start(model, [5])
    with pytest.raises(MemoryError):
        generator.append_tokens(np.empty((2**58, 0), int))
