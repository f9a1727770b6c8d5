import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer

import ortgen as og
from support.system import needs_symlinks

TEXTS = ["the dog", "", "naïve café 日本語 😀</s>", " a\0b\r\n"]


def test_encode_and_decode_match_the_library(folder, backend):
    tokenizer = og.Tokenizer(folder)
    for text in [*TEXTS, "the lazy dog " * 1000]:
        tokens = tokenizer.encode(text)
        assert tokens.dtype == np.int32
        assert tokens.tolist() == backend.encode(text, add_special_tokens=False).ids
        assert tokenizer.decode(tokens) == backend.decode(tokens.tolist())


def test_batches_are_padded_on_the_right_and_serve_both_apis(folder):
    tokenizer = og.Tokenizer(str(folder))
    batch = tokenizer.encode_batch(TEXTS)
    rows = [tokenizer.encode(text).tolist() for text in TEXTS]
    width = max(map(len, rows))
    assert batch.shape() == [4, width]
    assert batch.as_numpy().tolist() == [row + [0] * (width - len(row)) for row in rows]
    texts = [tokenizer.decode(row) for row in rows]
    for form in (batch, batch.as_numpy().astype(np.int64), rows):
        assert tokenizer.decode_batch(form) == texts
    assert tokenizer.decode_batch(rows[0]) == texts[:1]


@pytest.mark.parametrize("yes, no", [(True, False), ("true", "false"), (np.True_, 0)])
def test_options(folder, yes, no):
    tokenizer = og.Tokenizer(folder)
    tokenizer.update_options(add_special_tokens=yes)
    assert tokenizer.encode("the")[0] == 1
    assert tokenizer.decode([1, 2]) == ""
    tokenizer.update_options(skip_special_tokens=no)
    assert tokenizer.encode("the")[0] == 1
    assert tokenizer.decode([1, 2]) == "<s></s>"


def test_token_ids_come_from_the_tokenizer_without_a_model(folder):
    tokenizer = og.Tokenizer(folder)
    assert (tokenizer.bos_token_id, tokenizer.eos_token_ids.tolist(), tokenizer.pad_token_id) == (1, [2], 0)
    assert (tokenizer.to_token_id("</s>"), tokenizer.to_token_id("no such token")) == (2, -1)


def test_token_ids_come_from_the_model(tiny_fp32):
    config = json.loads((tiny_fp32 / "genai_config.json").read_text())["model"]
    for source in (tiny_fp32, og.Config(tiny_fp32), og.Model(tiny_fp32, threads=1)):
        tokenizer = og.Tokenizer(source)
        assert tokenizer.eos_token_ids.tolist() == np.ravel(config["eos_token_id"]).tolist()
        assert tokenizer.pad_token_id == config["pad_token_id"]
        assert tokenizer.decode(tokenizer.encode("Hello there")) == "Hello there"


@pytest.mark.parametrize(("pad", "eos"), [(None, [7, 9]), (-1, [-1, 7]), (384, 7), (9, 7), (9, None), (None, None)])
def test_a_batch_is_padded_with_the_id_that_the_model_takes_for_padding(tiny_int4, pad, eos):
    config = og.Config(tiny_int4)
    config.overlay({"model": {"pad_token_id": pad, "eos_token_id": eos}})
    model = og.Model(config, threads=1)
    for source in (config, model):
        assert og.Tokenizer(source).encode_batch(["a", "a b c"])[0, -1] == model.pad_token_id
        assert og.Tokenizer(source).eos_token_ids.tolist() == model.eos_token_ids


def test_a_checkpoints_pad_id_is_its_models(tiny_checkpoint, tmp_path):
    folder = shutil.copytree(tiny_checkpoint, tmp_path / "checkpoint")
    (folder / "generation_config.json").write_text('{"pad_token_id": 9}')
    assert og.Tokenizer(folder).pad_token_id == og.Model(folder, threads=1).pad_token_id == 9


def test_gpt2s_two_files_serve_in_place_of_tokenizer_json(tiny_checkpoint, tmp_path):
    backend = Tokenizer.from_file(str(tiny_checkpoint / "tokenizer.json"))
    backend.model.save(str(tmp_path))
    text = "The quick brown fox, naïvely<|endoftext|>"
    assert og.Tokenizer(tmp_path).encode(text).tolist() == backend.encode(text).ids
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "Qwen2Tokenizer"}')
    with pytest.raises(RuntimeError, match=r"tokenizer\.json is missing"):
        og.Tokenizer(tmp_path)


def test_saved_truncation_and_padding_are_ignored(folder, backend):
    saved = type(backend).from_str(backend.to_str())
    saved.enable_truncation(2)
    saved.enable_padding(length=50)
    saved.save(str(folder / "tokenizer.json"))
    text = "the quick brown fox"
    assert og.Tokenizer(folder).encode(text).tolist() == backend.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda t: t.decode([3, -1]), "-1 is outside the vocabulary"),
        (lambda t: t.decode_batch([[10**6]]), "1000000 is outside the vocabulary"),
        (lambda t: t.encode(b"bytes"), "must be a str, not bytes"),
        (lambda t: t.encode("a\ud800"), "surrogate at index 1"),
        (lambda t: t.encode_batch("one string"), "list of str"),
        (lambda t: t.update_options(add_special_tokens=True, lowercase=True), "lowercase"),
        (lambda t: t.update_options(add_special_tokens=True, skip_special_tokens="maybe"), "maybe"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(folder, call, message):
    tokenizer = og.Tokenizer(folder)
    before = tokenizer.encode("the").tolist()
    with pytest.raises(RuntimeError, match=message):
        call(tokenizer)
    assert tokenizer.encode("the").tolist() == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(folder, encoding):
    expected = og.Tokenizer(folder).encode(TEXTS[2]).tolist()
    for file in folder.iterdir():
        file.write_text(file.read_text("utf-8"), encoding, newline="\r\n")
    assert og.Tokenizer(folder).encode(TEXTS[2]).tolist() == expected


@pytest.mark.parametrize(
    "content, message",
    [
        ('{"version": "1.0", "mod', "cut short"),
        ("version https://git-lfs.github.com/spec/v1", "LFS"),
        (None, "missing"),
    ],
)
def test_a_damaged_file_is_named(folder, content, message):
    file = folder / "tokenizer.json"
    file.unlink() if content is None else file.write_text(content, encoding="utf-8")
    with pytest.raises(RuntimeError, match=f"tokenizer.json.*{message}"):
        og.Tokenizer(folder)


def test_marker_ids_come_from_the_vocabulary(folder):
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.add_tokens(["<think>", "</think>"])
    backend.save(str(folder / "tokenizer.json"))
    tokenizer = og.Tokenizer(folder)
    assert [tokenizer.bor_token_id, tokenizer.eor_token_id] == [backend.token_to_id(t) for t in ("<think>", "</think>")]
    with pytest.raises(RuntimeError, match="bot_token_id is not defined"):
        _ = tokenizer.bot_token_id


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
@needs_symlinks
def test_a_config_beside_the_tokenizer_cannot_link_outside(folder, tmp_path_factory, name):
    outside = tmp_path_factory.mktemp("outside") / name
    outside.write_text('{"eos_token_id": 77}')
    (folder / name).symlink_to(outside)
    with pytest.raises(og.ModelError, match="outside the model's folder"):
        og.Tokenizer(folder)
