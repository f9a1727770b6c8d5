"""GGUF files: their weights against the gguf package's own reading of them, their tokenizer, and damaged ones."""

import json
import sys

import gguf
import numpy as np
import pytest

import ortgen as og
from ortgen.convert import convert
from support.checkpoints import EOS_ID
from support.generation import random_tokens
from support.gguf_files import WIDE, make_gguf
from support.oracle import NumpyLlama
from support.plain_ort import PlainOrt
from support.quantised import expanded_matrices, float_matrices, notes_of

TOKENS = random_tokens(12)


def converted(source, precision, **options):
    folder = source.with_name(f"{source.stem}-{precision}")
    convert(source, folder, precision=precision, progress=False, **options)
    return folder


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q4_1", "Q8_0"])
def test_fp32_gives_the_logits_of_the_files_weights(kind, tmp_path):
    checkpoint = make_gguf(file := tmp_path / "in/model.gguf", kind)
    logits = PlainOrt(converted(file, "fp32")).logits(TOKENS)
    np.testing.assert_allclose(logits, NumpyLlama(checkpoint).logits(TOKENS), atol=2e-4)


@pytest.mark.parametrize(
    ("kind", "bits"), [("Q4_0", 4), ("Q5_0", 8), ("Q8_0", 8), ("IQ4_NL", 8), ("TQ1_0", 4), ("TQ2_0", 4), ("MXFP4", 8)]
)
def test_whole_numbers_times_a_scale_are_repacked_exactly(kind, bits, tmp_path):
    checkpoint = make_gguf(file := tmp_path / "in/model.gguf", kind, **WIDE)
    folder, expected = converted(file, "int8"), float_matrices(converted(checkpoint, "fp32"))
    for (found, weights), matrix in zip(list(expanded_matrices(folder))[:-1], expected, strict=True):
        assert found == bits and np.array_equal(weights, matrix)
    assert notes_of(folder) == [f"{kind} repacked exactly in {bits} bits"]


@pytest.mark.parametrize("kind", ["Q4_1", "Q4_K", "Q6_K"])
def test_other_types_are_rounded_to_8_bits_and_say_so(kind, tmp_path):
    checkpoint = make_gguf(file := tmp_path / "in/model.gguf", kind, **WIDE)
    folder, expected = converted(file, "int8"), float_matrices(converted(checkpoint, "fp32"))
    for (_, weights), matrix in zip(list(expanded_matrices(folder))[:-1], expected, strict=True):
        assert np.abs(weights - matrix).max() < np.abs(matrix).max() / 250
    assert notes_of(folder) == [f"{kind} rounded again to 8 bits"]


def test_int4_rounds_wider_layers_again_and_leaves_4_bit_ones_alone(tmp_path):
    make_gguf(wide := tmp_path / "in/wide.gguf", "Q8_0")
    make_gguf(narrow := tmp_path / "in/narrow.gguf", "Q4_0")
    assert notes_of(converted(wide, "int4")) == ["Q8_0 repacked exactly in 8 bits", "Q8_0 rounded again to 4 bits"]
    data = [(converted(narrow, precision) / "model.onnx.data").read_bytes() for precision in ("int4", "int8")]
    assert data[0] == data[1]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("tuned", [False, True])
def test_a_file_loads_by_its_path(tied, tuned, tmp_path):
    checkpoint = make_gguf(file := tmp_path / "in/model.gguf", "Q4_0", tie_word_embeddings=tied)
    model = og.Model(file, threads=1, tuned=tuned)
    assert not tuned or "every layer" in model.info.reason
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.append_tokens(TOKENS)
    np.testing.assert_allclose(generator.get_logits()[0, 0], NumpyLlama(checkpoint).logits(TOKENS)[-1], atol=0.25)


def test_the_tokenizer_the_template_and_the_defaults_come_from_the_file(tmp_path):
    sampling = {"general.sampling.temp": 0.7, "general.sampling.top_k": 20}
    checkpoint = make_gguf(file := tmp_path / "in/model.gguf", edit=lambda metadata, _: metadata.update(sampling))
    ours, theirs = og.Tokenizer(file), og.Tokenizer(checkpoint)
    messages = json.dumps([{"role": "user", "content": "Why is the sky blue? 1234 naïve 天\n\n  ok"}])
    assert (text := ours.apply_chat_template(messages)) == theirs.apply_chat_template(messages)
    assert list(ours.encode(text)) == list(theirs.encode(text))
    config = json.loads((converted(file, "int8") / "genai_config.json").read_text())
    assert EOS_ID in config["model"]["eos_token_id"]
    assert [config["search"][key] for key in ("do_sample", "temperature", "top_k")] == [True, 0.7, 20]


def test_any_part_of_a_split_file_stands_for_all(tmp_path):
    make_gguf(whole := tmp_path / "whole/model.gguf")
    make_gguf(tmp_path / "split/model.gguf", parts=3)
    first, second, third = sorted((tmp_path / "split").iterdir())
    expected = (converted(whole, "int8") / "model.onnx.data").read_bytes()
    assert (converted(second, "int8") / "model.onnx.data").read_bytes() == expected
    third.unlink()
    with pytest.raises(og.ModelError, match=f"cannot read .*{third.name}"):
        og.Model(first)
    with pytest.raises(og.ModelError, match="one of 3 parts"):
        og.Model(first.rename(tmp_path / "renamed.gguf"))


def poison(_, tensors):
    tensors["blk.1.ffn_up.weight"][0][3, :2] = np.array([np.nan], np.float16).view(np.uint8)


EXTRA = (np.ones(64, np.float32), gguf.GGMLQuantizationType.F32)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"general.architecture": "rwkv7"}, "GGUF architecture 'rwkv7'; the known ones are .*llama"),
        ({"general.type": "adapter"}, "type 'adapter', not a model"),
        ({"llama.pooling_type": 1}, "an embedding model"),
        ({"llama.block_count": 1}, "blk.1|layers.1"),
        ({"llama.block_count": 3}, "no tensor ending in layers.2"),
        ({"llama.embedding_length": 128}, "do not fit its metadata|implies the shape"),
        ({"llama.context_length": "long"}, "context_length must be a whole number"),
        ({"tokenizer.ggml.pre": "novel"}, "splits words by the rule 'novel'"),
        ({"tokenizer.ggml.model": "bert"}, "tokenizer is of the kind 'bert'"),
        ({"tokenizer.ggml.token_type": [1]}, "has 1 entries for 384 tokens"),
        (lambda metadata, _: metadata.pop("tokenizer.ggml.merges"), "merges is missing"),
        (lambda _, tensors: tensors.update({"blk.0.attn_sub_norm.weight": EXTRA}), "blk.0.attn_sub_norm.weight"),
        (poison, "blk.1.ffn_up.weight holds NaN"),
    ],
)
def test_what_does_not_convert_is_refused_by_name(edit, message, tmp_path):
    make_gguf(file := tmp_path / "in/model.gguf", edit=edit if callable(edit) else lambda keys, _: keys.update(edit))
    with pytest.raises(og.ModelError, match=f"model.gguf.*({message})"):
        og.Model(file)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a GGUF file"),
        (lambda data: b"<!DOCTYPE html>", "not a GGUF file: it starts with b'<!DOCTYPE"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: data[:4] + b"\x09" + data[5:], "too new"),
        *((lambda data, end=end: data[:end], "damaged or incomplete") for end in (6, 30, 3000, -100)),
    ],
)
def test_a_damaged_file_is_named(damage, message, tmp_path):
    make_gguf(file := tmp_path / "in/model.gguf")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(og.ModelError, match=f"model.gguf.*{message}"):
        og.Model(file)


def test_a_changed_byte_in_the_header_converts_or_is_a_model_error(tmp_path):
    make_gguf(file := tmp_path / "in/model.gguf", num_hidden_layers=1)
    data, reader, refused = file.read_bytes(), gguf.GGUFReader(file), 0
    skipped = range(reader.fields["tokenizer.ggml.tokens"].offset + 80, reader.tensors[0].field.offset - 120)
    places = [place for place in range(reader.data_offset) if place not in skipped]
    for place in np.random.default_rng(0).choice(places, 40).tolist():
        (damaged := tmp_path / "damaged.gguf").write_bytes(
            data[:place] + bytes([data[place] ^ 0x44]) + data[place + 1 :]
        )
        try:
            converted(damaged, "int8")
        except og.ModelError as error:
            refused += "damaged.gguf" in str(error)
    assert refused > 20


def test_a_missing_package_names_the_extra(tmp_path, monkeypatch):
    make_gguf(file := tmp_path / "in/model.gguf")
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(og.ModelError, match=r"gguf is not installed.*\[gguf\]"):
        og.Model(file)
