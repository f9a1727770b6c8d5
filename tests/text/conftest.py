"""Two small vocabularies, one of each kind that language models use."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from support.checkpoints import train_byte_level

CORPUS = ["the quick brown fox jumps over the lazy dog", "naïve café, 日本語のテキスト 😀😀 and the end"] * 4
SPECIAL = ["<unk>", "<s>", "</s>"]


def byte_level():
    """GPT-2's kind. Training on this corpus gives tokens that end inside one character and begin inside another."""
    return train_byte_level(CORPUS, 340, SPECIAL)


def sentencepiece():
    """Llama 2's kind: a mark for spaces, one stripped from the front, and byte tokens for unknown characters."""
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("▁", "d"), ("▁d", "o"), ("▁do", "g"), ("▁", "▁")]
    pieces = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *"▁abcdefghijklmnopqrstuvwxyz"]
    pieces += [left + right for left, right in merges]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


@pytest.fixture(scope="module", params=[byte_level, sentencepiece])
def backend(request):
    tokenizer = request.param()
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


@pytest.fixture
def folder(backend, tmp_path):
    backend.save(str(tmp_path / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "pad_token": "<unk>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    return tmp_path
