"""Converted and exported text-to-text models, against transformers' recorded answers."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import ortgen as og
from ortgen.convert import convert
from support.generation import finish, make_params, start
from support.text_to_text import (
    CONFIGS,
    EOS,
    EXPORTED,
    PAD,
    SOURCES,
    longest_pair,
    make_text_to_text,
    searches_of,
    without_end,
)

HAS_KERNELS = og._core.instruction_sets() != ["portable"]
LAYOUTS = [(name, "fp32") for name in CONFIGS] + [(name, layout) for name in EXPORTED for layout in ("merged", "split")]


def last_logits(model, name, chunk=1000):
    source, reply = longest_pair(name)
    generator = start(model, source, max_length=len(reply), num_beams=1)
    for first in range(1, len(reply), chunk):
        generator.append_tokens(reply[first : first + chunk])
    return generator.get_logits().ravel()


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize(("name", "layout"), LAYOUTS)
def test_transformers_tokens_and_logits(name, layout, tuned, model_of, answers):
    model, expected = model_of(name, layout, tuned=tuned), answers[name if layout == "fp32" else f"{name} export"]
    assert model.info.reason.startswith("every layer runs") == (tuned and HAS_KERNELS), model.info.reason
    np.testing.assert_allclose(last_logits(model, name), expected["logits"], atol=5e-5)
    for label, options in searches_of(name).items():
        assert [finish(start(model, source, **options)) for source in SOURCES] == list(
            map(without_end, expected[label])
        )


@pytest.mark.parametrize("name", ["flan", "bart"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.01), ("int8", 0.05), ("int4", 0.5)])
def test_narrower_precisions_stay_close(name, precision, tolerance, model_of, answers):
    expected = np.array(answers[name]["logits"])
    for tuned in (True, False):
        model = model_of(name, precision, tuned=tuned)
        assert model.info.reason.startswith("every layer runs") == (tuned and HAS_KERNELS), model.info.reason
        assert 0 < np.linalg.norm(last_logits(model, name) - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.skipif(not HAS_KERNELS, reason="this CPU has no tuned path")
@pytest.mark.parametrize("name", ["flan", "bart"])
def test_the_same_bits_whatever_the_batch_the_chunks_and_the_threads(name, model_of):
    model, other = model_of(name, "int8", tuned=True), model_of(name, "int8", threads=3)
    np.testing.assert_array_equal(last_logits(model, name), last_logits(other, name, chunk=1))
    together = start(other, SOURCES, num_beams=1).get_logits()
    np.testing.assert_array_equal(together, [start(model, source, num_beams=1).get_logits()[0] for source in SOURCES])


@pytest.mark.parametrize("name", ["flan", "bart"])
@pytest.mark.parametrize("search", ["no repeats", "beams"])
def test_a_padded_batch_through_the_early_api(name, search, model_of, answers):
    model, expected = model_of(name, tuned=True), answers[name][search]
    params, width = make_params(model, **searches_of(name)[search]), max(map(len, SOURCES))
    params.input_ids = [source + [PAD] * (width - len(source)) for source in SOURCES]
    assert model.generate(params) == [row + [PAD] * (max(map(len, expected)) - len(row)) for row in expected]


def test_rewinding_to_the_start_takes_a_new_source(model_of, answers):
    generator = start(model_of("flan", tuned=True), SOURCES[0], max_new_tokens=18)
    finish(generator)
    generator.rewind_to(0)
    with pytest.raises(og.ArgumentError, match="the source has 321 tokens, but this model reads at most 320"):
        generator.append_tokens([5] * 321)
    generator.append_tokens(SOURCES[2])
    assert finish(generator) == without_end(answers["flan"]["greedy"][2])


@pytest.mark.parametrize("grammar", [None, "(yes|no) [a-f]{2}"])
def test_a_reply_that_the_caller_has_begun_gets_no_second_bos(grammar, model_of):
    model = model_of("bart", tuned=True)
    params = make_params(model, num_beams=1, min_length=0, no_repeat_ngram_size=0)
    if grammar:
        params.set_guidance("regex", grammar)
    whole, begun = og.Generator(model, params), og.Generator(model, params)
    for generator in (whole, begun):
        generator.append_tokens(SOURCES[0])
    expected = finish(whole)
    begun.append_tokens(expected[1:2])
    assert finish(begun) == expected


def test_t5s_class_drops_the_spaces_that_sentencepiece_drops(tmp_path):
    (make_text_to_text(tmp_path, "flan") / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer"}')
    assert og.Tokenizer(tmp_path).encode("yes <pad> no ").tolist() == [5, PAD, 6, EOS]


def test_the_source_limit_can_be_raised(folder_of):
    config = og.Config(folder_of("flan"))
    config.overlay(json.dumps({"model": {"encoder": {"max_source_length": 700}}}))
    source, stock = longest_pair("flan")[0] * 2, og.Model(config, tuned=False)
    np.testing.assert_allclose(
        start(og.Model(config), source).get_logits(), start(stock, source).get_logits(), atol=5e-5
    )


def test_every_tokenizer_of_such_a_model_ends_a_source(folder_of, model_of):
    folder = folder_of("flan")
    for origin in (model_of("flan", tuned=True), folder, folder.with_name("checkpoint"), folder_of("flan", "split")):
        assert og.Tokenizer(origin).encode("yes no").tolist() == [5, 6, EOS]


def test_a_t5_whose_stream_overflows_float16(tmp_path):
    checkpoint = make_text_to_text(tmp_path / "checkpoint", "flan")
    tensors = load_file(checkpoint / "model.safetensors")
    save_file(
        {name: tensor * (5e4 if ".wo." in name else 1) for name, tensor in tensors.items()},
        checkpoint / "model.safetensors",
    )
    found = [
        start(og.Model(checkpoint, precision=each, tuned=False), SOURCES[0]).get_logits() for each in ("fp16", "fp32")
    ]
    np.testing.assert_allclose(*found, atol=0.05)


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("t5", {"architectures": ["T5EncoderModel"]}, "T5EncoderModel, which does not turn one text into another"),
        ("t5", {"feed_forward_proj": "gated-mish"}, "feed_forward_proj must be one of"),
        ("t5", {"num_layers": 2}, "ends at layer 1, but the weights have encoder.block.2"),
        ("t5", {"d_kv": 8}, r"implies the shape \[32, 32\], but found"),
        ("t5", {"relative_attention_max_distance": 4}, "relative_attention_max_distance must be a whole number"),
        ("bart", {"architectures": ["BartForSequenceClassification"]}, "does not turn one text into another"),
        ("bart", {"decoder_attention_heads": 3}, "must be a multiple of decoder_attention_heads"),
        ("bart", {"decoder_layers": 3}, "no tensor ending in decoder.layers.2"),
        ("marian", {"decoder_vocab_size": 20}, "separate vocabularies"),
    ],
)
def test_what_cannot_convert_is_named(name, changes, complaint, tmp_path):
    with pytest.raises(og.ModelError, match=complaint):
        convert(make_text_to_text(tmp_path / "checkpoint", name, **changes), tmp_path / "model", progress=False)
    assert not (tmp_path / "model").exists()


def test_an_export_that_lacks_a_graph_says_how_to_make_it(folder_of, tmp_path):
    shutil.copytree(folder_of("bart", "split"), tmp_path / "model", ignore=shutil.ignore_patterns("*with_past*"))
    with pytest.raises(og.ModelError, match="export with --task text2text-generation-with-past"):
        og.Model(tmp_path / "model")
