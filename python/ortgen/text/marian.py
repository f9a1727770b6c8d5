"""Marian's tokenizer, which is never saved as a tokenizer.json: source.spm cuts a text, and vocab.json numbers it."""

import struct
from typing import Any

import tokenizers
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from tokenizers import decoders, normalizers, pre_tokenizers, processors

from ortgen._errors import ModelError
from ortgen.config.tokenizer_files import MARIAN_PIECES
from ortgen.sources.folder import ModelFolder

SPECIAL_TOKENS = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}

# Field numbers in SentencePiece's ModelProto and its parts.
_PIECES, _TRAINER, _NORMALISER = 1, 2, 3
_TEXT, _SCORE, _MODEL_TYPE, _CHARACTER_MAP, _ADDS_PREFIX, _JOINS_SPACES = 1, 2, 3, 2, 3, 4
_UNIGRAM = 1
# For each character of a piece that only replies have. So a source gets one only for a character that it lacks.
_LAST_RESORT = -1e4


def load_marian_backend(folder: ModelFolder, settings: dict[str, Any], roles: dict[str, str]) -> tokenizers.Tokenizer:
    """`roles` has the names of SPECIAL_TOKENS."""
    vocab, path = folder.read_json("vocab.json"), folder.path / "vocab.json"
    if settings.get("separate_vocabs"):
        raise ModelError(f"{folder} has separate vocabularies for source and reply, which ortgen does not support")
    if any(type(token) is not int for token in vocab.values()) or sorted(vocab.values()) != list(range(len(vocab))):
        raise ModelError(f"{path} must number its tokens from 0, with no gap")
    if missing := [roles[role] for role in ("eos_token", "unk_token") if roles[role] not in vocab]:
        raise ModelError(f"{path} has no {missing[0]}")
    scores, normaliser, adds_prefix = _read_pieces(folder)
    pieces = [(piece, scores.get(piece, _LAST_RESORT * len(piece))) for piece in sorted(vocab, key=vocab.__getitem__)]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, vocab[roles["unk_token"]]))
    backend.normalizer, scheme, end = normaliser, "always" if adds_prefix else "never", roles["eos_token"]
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    backend.decoder = decoders.Metaspace(prepend_scheme=scheme, split=False)
    backend.post_processor = processors.TemplateProcessing(single=["$A", end], special_tokens=[(end, vocab[end])])
    # A model of several languages is told which to write by a token such as >>fra<<.
    codes = [piece for piece in vocab if piece.startswith(">>") and piece.endswith("<<")]
    backend.add_tokens([tokenizers.AddedToken(code, normalized=False) for code in codes])
    return backend


def _read_pieces(folder: ModelFolder) -> tuple[dict[str, float], normalizers.Normalizer, bool]:
    """The score of each piece, the normaliser, and whether a text starts with a space."""
    data, path = folder.read_bytes(MARIAN_PIECES), folder.path / MARIAN_PIECES
    try:
        model = dict(fields := _fields(data))
        pieces = [dict(_fields(piece)) for number, piece in fields if number == _PIECES]
        scores = {
            piece[_TEXT].decode(): struct.unpack("f", struct.pack("I", piece.get(_SCORE, 0)))[0] for piece in pieces
        }
        kind, form = dict(_fields(model[_TRAINER])).get(_MODEL_TYPE, _UNIGRAM), dict(_fields(model[_NORMALISER]))
    except (AttributeError, DecodeError, KeyError, TypeError, ValueError, struct.error):
        raise ModelError(f"{path} is damaged, cut short or not a SentencePiece model") from None
    if kind != _UNIGRAM:
        raise ModelError(f"{path} is not a unigram model, which is the only kind of SentencePiece that ortgen reads")
    steps: list[normalizers.Normalizer] = []
    if form.get(_CHARACTER_MAP):
        try:
            steps.append(normalizers.Precompiled(form[_CHARACTER_MAP]))
        except Exception as error:  # `tokenizers` raises nothing narrower
            raise ModelError(f"{path} is damaged: {error}") from None
    if form.get(_JOINS_SPACES, True):
        steps.append(normalizers.Replace(tokenizers.Regex(r"\A +| +\z|(?<= ) +"), ""))
    # SentencePiece makes one unknown piece of a run of characters that it lacks.
    known = "".join(f"\\x{{{ord(piece):x}}}" for piece in scores if len(piece) == 1)
    steps.append(normalizers.Replace(tokenizers.Regex(f"[^ {known}]{{2,}}"), "\uffff"))
    return scores, normalizers.Sequence(steps), bool(form.get(_ADDS_PREFIX, True))


def _fields(message: bytes) -> list[tuple[int, Any]]:
    """A protobuf message's numbers and values, read without its schema."""
    fields = UnknownFieldSet(Empty.FromString(message))
    return [(fields[index].field_number, fields[index].data) for index in range(len(fields))]
