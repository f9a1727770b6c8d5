"""Marian's source.spm and vocab.json. tests/reference compares real SentencePiece models with transformers."""

import json
import struct

import pytest

import ortgen as og
from support.text_to_text import EOS, PIECES, make_text_to_text

VOCAB = {piece: index for index, piece in enumerate([*PIECES[:-1], ">>fra<<"])}
SCORES = {"▁": -1, "▁no": -9, "▁yes": -2, "n": -1, "o": -1, "y": -1, "e": -1, "s": -1}


def field(number, data):
    return bytes([number << 3 | 2, len(data)]) + data


def sentencepiece_model(model_type=1):
    pieces = (field(1, field(1, text.encode()) + b"\x15" + struct.pack("<f", score)) for text, score in SCORES.items())
    return b"".join(pieces) + field(2, bytes([3 << 3, model_type])) + field(3, field(1, b"identity"))


@pytest.fixture
def checkpoint(tmp_path):
    (make_text_to_text(tmp_path, "marian") / "tokenizer.json").unlink()
    (tmp_path / "source.spm").write_bytes(sentencepiece_model())
    (tmp_path / "vocab.json").write_text(json.dumps(dict(reversed(VOCAB.items()))))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "MarianTokenizer"}))
    return tmp_path


def test_the_scores_choose_the_pieces_and_vocab_json_numbers_them(checkpoint):
    tokenizer = og.Tokenizer(og.Model(checkpoint).info.folder)
    tokens = tokenizer.encode(">>fra<<  yes   no a ??").tolist()
    assert tokens == [*map(VOCAB.get, [">>fra<<", "▁yes", "▁", "n", "o", "▁", "a", "▁", "<unk>"]), EOS]
    assert tokenizer.decode(tokens[1:-3]) == "yes no a"
    assert og.Pipeline(checkpoint).complete("yes", regex="no [ab]").text in ("no a", "no b")


@pytest.mark.parametrize(
    ("name", "data", "complaint"),
    [
        ("source.spm", None, "cannot read .*source.spm"),
        ("source.spm", b"", "source.spm is damaged, cut short"),
        ("source.spm", sentencepiece_model()[:50], "source.spm is damaged, cut short"),
        ("source.spm", b"<html>Not found</html>", "source.spm is damaged, cut short"),
        ("source.spm", sentencepiece_model() + field(3, field(2, b"\xff" * 9)), "source.spm is damaged"),
        ("source.spm", sentencepiece_model(2), "not a unigram model"),
        ("vocab.json", None, "cannot read .*vocab.json"),
        ("vocab.json", b'{"</s>": 0, "<unk>": 2}', "must number its tokens from 0"),
        ("vocab.json", b'{"</s>": 0}', "has no <unk>"),
        ("tokenizer_config.json", b'{"separate_vocabs": true}', "separate vocabularies"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_is_named(name, data, complaint, checkpoint):
    (checkpoint / name).unlink() if data is None else (checkpoint / name).write_bytes(data)
    with pytest.raises(og.ModelError, match=complaint):
        og.Tokenizer(checkpoint)
