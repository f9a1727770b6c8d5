"""The early API: params.input_ids, compute_logits and Model.generate."""

import gc

import numpy as np
import pytest

import ortgen as og
from support.checkpoints import EOS_ID, PAD_ID, VOCAB_SIZE
from support.generation import force, make_params, random_tokens

PROMPT = random_tokens(11)


def early_generator(model, prompt, **options):
    params = make_params(model, **options)
    params.input_ids = prompt
    return og.Generator(model, params)


def test_the_two_call_loop(model, tiny_oracle):
    generator = early_generator(model, PROMPT, max_length=20)
    assert generator.get_next_tokens().tolist() == [0]
    tokens = []
    while not generator.is_done():
        generator.compute_logits()
        assert not generator.is_done()
        generator.generate_next_token()
        tokens += generator.get_next_tokens().tolist()
    assert tokens == tiny_oracle.greedy(PROMPT, 9)
    assert generator.get_sequence(0).tolist() == PROMPT + tokens


def test_eos_stays_in_the_sequence(model):
    generator = early_generator(model, [[5], [6]])
    force(generator, EOS_ID, 10)
    force(generator, 11, EOS_ID)
    assert generator.is_done()
    assert [generator.get_sequence(row).tolist() for row in (0, 1)] == [[5, EOS_ID, PAD_ID], [6, 10, EOS_ID]]


def test_generate_returns_lists_with_their_padded_prompts(model, tiny_oracle):
    params = make_params(model, max_length=8)
    params.try_use_cuda_graph_with_max_batch_size(2)
    params.input_ids = np.array([[5, 6, 7], [8, PAD_ID, PAD_ID]])
    expected = [[5, 6, 7, *tiny_oracle.greedy([5, 6, 7], 5)], [8, PAD_ID, PAD_ID, *tiny_oracle.greedy([8], 5)]]
    assert model.generate(params) == expected


def test_params_properties(model):
    params = og.GeneratorParams(model)
    assert (params.pad_token_id, params.eos_token_id, params.vocab_size) == (PAD_ID, EOS_ID, VOCAB_SIZE)
    assert params.input_ids.size == 0
    params.input_ids = [[5, 6], [7]]
    assert params.input_ids.dtype == np.int32
    assert params.input_ids.tolist() == [[5, 6], [7, PAD_ID]]


def test_calls_out_of_order(model):
    with pytest.raises(og.ArgumentError, match="input_ids"):
        model.generate(og.GeneratorParams(model))
    generator = early_generator(model, PROMPT)
    generator.compute_logits()
    with pytest.raises(og.ArgumentError, match="twice in a row"):
        generator.compute_logits()
    generator.generate_next_token()
    assert generator.token_count() == len(PROMPT) + 1


def test_device_arrays_are_snapshots_that_outlive_everything(tiny_fp32, tiny_oracle):
    generator = early_generator(og.Model(tiny_fp32, threads=1), PROMPT)
    logits = generator.device_logits()
    generator.generate_next_token()
    tokens = generator.device_tokens()
    generator.generate_next_token()
    del generator
    gc.collect()

    assert isinstance(logits, og.DeviceArray_float)
    assert isinstance(tokens, og.DeviceArray_int32)
    logits.get_array()[:] = 0
    np.testing.assert_allclose(logits.get_array()[0, 0], tiny_oracle.logits(PROMPT)[-1], atol=1e-4)
    assert tokens.get_array().tolist() == tiny_oracle.greedy(PROMPT, 1)
