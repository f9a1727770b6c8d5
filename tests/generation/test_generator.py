"""Today's API: append_tokens, rewind_to and the logits."""

import json

import numpy as np
import pytest

import ortgen as og
from support.checkpoints import EOS_ID, PAD_ID, VOCAB_SIZE
from support.generation import NO_EOS, continuation, finish, force, make_params, random_tokens, start

PROMPT = random_tokens(11)


@pytest.mark.parametrize("chunk_size", [0, 1, 4])
def test_greedy_tokens_are_the_oracles(model, tiny_oracle, chunk_size):
    assert continuation(model, PROMPT, 20, chunk_size=chunk_size) == tiny_oracle.greedy(PROMPT, 20)


def test_a_prompt_longer_than_the_default_chunk(model, tiny_oracle):
    prompt = random_tokens(300)
    np.testing.assert_allclose(start(model, prompt).get_logits()[0], tiny_oracle.logits(prompt)[-1:], atol=1e-3)


def test_before_any_prompt(model):
    generator = og.Generator(model, og.GeneratorParams(model))
    assert not generator.is_done()
    assert generator.token_count() == 0
    assert generator.get_sequence(0).tolist() == []
    assert generator.get_next_tokens().tolist() == [0]


def test_the_lower_of_the_two_limits_ends_it(model):
    assert len(finish(start(model, PROMPT, max_length=14, max_new_tokens=9))) == 14
    assert len(finish(start(model, PROMPT, max_length=30, max_new_tokens=9))) == 20


def test_eos_is_reported_but_not_appended_and_the_conversation_goes_on(model, tiny_oracle):
    generator = start(model, PROMPT, max_new_tokens=4)
    assert generator.get_next_tokens().tolist() == PROMPT[-1:]
    force(generator, EOS_ID)
    assert generator.is_done()
    assert generator.get_next_tokens().tolist() == [EOS_ID]
    assert generator.get_sequence(0).tolist() == PROMPT

    generator.append_tokens([8, 9])
    assert not generator.is_done()
    assert finish(generator) == [*PROMPT, 8, 9, *tiny_oracle.greedy([*PROMPT, 8, 9], 4)]


def test_any_of_several_eos_ids_ends_a_row(tiny_fp32):
    config = og.Config(tiny_fp32)
    config.overlay(json.dumps({"model": {"eos_token_id": [EOS_ID, 50]}}))
    generator = start(og.Model(config, threads=1), PROMPT)
    force(generator, 50)
    assert generator.is_done()
    assert generator.get_next_tokens().tolist() == [50]


def test_appending_straight_after_a_generated_token_feeds_that_token(model, tiny_oracle):
    generator = start(model, PROMPT)
    force(generator, 77)
    generator.append_tokens([8, PAD_ID])
    expected = tiny_oracle.logits([*PROMPT, 77, 8, PAD_ID])[-1]
    np.testing.assert_allclose(generator.get_logits()[0, 0], expected, atol=1e-4)


@pytest.mark.parametrize("length", [1, 5, 11, 14, 19])
def test_rewinding_forgets_what_came_after(model, tiny_oracle, length):
    generator = start(model, PROMPT, max_length=20)
    for token in range(100, 108):
        force(generator, token)
    kept = generator.get_sequence(0)[:length].tolist()
    generator.rewind_to(length)
    assert generator.token_count() == length
    assert finish(generator) == kept + tiny_oracle.greedy(kept, 20 - length)


def test_a_batch_rewound_to_zero_takes_another_prompt(model, tiny_oracle):
    generator = start(model, [[5, 6], [7, 8]], max_new_tokens=3)
    finish(generator)
    generator.rewind_to(0)
    generator.append_tokens(PROMPT)
    assert finish(generator) == PROMPT + tiny_oracle.greedy(PROMPT, 3)


def test_logits_are_a_copy_from_before_the_penalties(model, tiny_oracle):
    generator = start(model, PROMPT, repetition_penalty=5, **NO_EOS)
    generator.get_logits()[:] = 0
    logits = generator.get_logits()
    assert (logits.shape, logits.dtype) == ((1, 1, VOCAB_SIZE), np.float32)
    np.testing.assert_allclose(logits[0, 0], tiny_oracle.logits(PROMPT)[-1], atol=1e-4)


@pytest.mark.parametrize("form", ["ragged", "padded", "flat", "tensor"])
@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "chunk_size": 5}])
def test_each_row_of_a_batch_equals_its_single_run(model, form, options):
    prompts = [PROMPT, [9], [5, PAD_ID, 6, 7]]
    padded = np.array([row + [PAD_ID] * (11 - len(row)) for row in prompts])
    given = {"ragged": prompts, "padded": padded, "flat": padded.ravel(), "tensor": og.Tensor(padded)}[form]
    options = options | NO_EOS
    generator = start(model, given, max_new_tokens=12, batch_size=3 if form == "flat" else 1, **options)
    finish(generator)
    for index, prompt in enumerate(prompts):
        alone = continuation(model, prompt, 12, **options)
        assert generator.get_sequence(index).tolist() == padded[index].tolist() + alone


def test_rows_that_finish_early_keep_their_eos_and_are_padded(model):
    generator = start(model, [[5], [6]])
    force(generator, EOS_ID, 10)
    force(generator, 11, 11)
    assert generator.get_next_tokens().tolist() == [PAD_ID, 11]
    assert not generator.is_done()
    force(generator, 11, EOS_ID)
    assert generator.is_done()
    assert [generator.get_sequence(row).tolist() for row in (0, 1)] == [[5, EOS_ID, PAD_ID], [6, 10, 11]]


def test_params_are_copied(model):
    params = make_params(model, max_length=13)
    generator = og.Generator(model, params)
    params.set_search_options(max_length=40)
    generator.append_tokens(PROMPT)
    assert len(finish(generator)) == 13


@pytest.mark.parametrize(
    "prompt",
    [
        (5, 6, 7),
        np.array([5, 0, 6, 0, 7], np.int64)[::2],
        np.array([7, 6, 5], np.uint8)[::-1],
        np.array([[5, 6, 7]], ">i4"),
        [np.int16(5), 6, 7],
        og.Tensor(np.array([5, 6, 7], np.int32)),
    ],
)
def test_prompts_of_any_integer_type_and_layout(model, prompt):
    assert start(model, prompt).get_sequence(0).tolist() == [5, 6, 7]


def test_a_tensor_is_an_array_with_onnxruntime_genais_methods():
    source = np.arange(6, dtype=np.int32).reshape(2, 3)
    tensor = og.Tensor(source)
    source[:] = 0
    assert (tensor.shape, tensor.shape(), tensor.type()) == ((2, 3), [2, 3], 6)
    assert type(tensor.as_numpy()) is np.ndarray
    assert tensor.as_numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    assert type(tensor.sum()) is np.int64


@pytest.mark.parametrize(("named", "kept", "rest"), [(384, [], "a length limit"), ([2, 999], [2], r"\[2\]")])
def test_an_eos_outside_the_vocabulary_warns(tiny_int4, named, kept, rest):
    config = og.Config(tiny_int4)
    config.overlay({"model": {"eos_token_id": named}})
    with pytest.warns(UserWarning, match=f"outside the vocabulary of 384; only {rest} can end a text") as caught:
        model = og.Model(config, threads=1)
    assert str(caught[0].message).startswith(f"{tiny_int4}: ")
    assert model.eos_token_ids == og.Tokenizer(model).eos_token_ids.tolist() == kept
