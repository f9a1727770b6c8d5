"""Reading a folder's tokenizer files: the vocabulary, the names of its special tokens, and its chat templates."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

from ortgen._errors import ModelError
from ortgen._files import read_json, read_optional_json, read_text
from ortgen.loading.model_files import NAMED_TEMPLATES

# Below this many characters, encoding is too quick to be worth `tokenizers` starting its threads and freeing the GIL.
_LONG_TEXT = 10_000
# Byte-level vocabularies spell a printable byte as itself, and the others as the letters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF_LETTER = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + rank): byte for rank, byte in enumerate(sorted(set(range(0x100)) - set(_PRINTABLE)))
}


class Vocabulary:
    """A Hugging Face tokenizer, as the core's codec calls it."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self.backend = backend
        added = backend.get_added_tokens_decoder()
        self.size: int = max(backend.get_vocab_size(with_added_tokens=False), max(added, default=-1) + 1)
        self.special_ids: list[int] = [token for token, details in added.items() if details.special]
        # SentencePiece-style vocabularies spell a rare character as one <0xNN> token for each of its bytes.
        byte_tokens = [backend.token_to_id(f"<0x{byte:02X}>") for byte in range(256)]
        self._token_of_byte = {byte: token for byte, token in enumerate(byte_tokens) if token is not None}
        self._byte_of_token: dict[int, int] = {token: byte for byte, token in self._token_of_byte.items()}

    def encode(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
        """The token ids of each text."""
        if sum(map(len, texts)) < _LONG_TEXT:
            return [self.backend.encode(text, add_special_tokens=add_special_tokens).ids for text in texts]
        return [row.ids for row in self.backend.encode_batch_fast(texts, add_special_tokens=add_special_tokens)]

    def decode(self, tokens: list[int], skip_special_tokens: bool) -> str:
        """The text of the tokens, with U+FFFD for bytes that form no character."""
        text: str = self.backend.decode(tokens, skip_special_tokens=skip_special_tokens)
        if "\ufffd" in text and self._byte_of_token:
            skipped = set(self.special_ids if skip_special_tokens else ())
            kept = [token for token in tokens if token < self.size and token not in skipped]
            text = self.backend.decode(self._repair_bytes(kept), skip_special_tokens=False)
        return text

    def token_bytes(self, token: int) -> bytes:
        """What one token adds in the middle of a text, even if that is part of a character."""
        if token in self._byte_of_token:
            return bytes([self._byte_of_token[token]])
        # Doubled, because the first token of a text may lose its leading space.
        first = self.backend.decode([token], skip_special_tokens=False)
        text: str = self.backend.decode([token, token], skip_special_tokens=False)[len(first) :]
        if "\ufffd" in first and set(spelling := self.backend.id_to_token(token) or "") <= _BYTE_OF_LETTER.keys():
            return bytes(_BYTE_OF_LETTER[letter] for letter in spelling)
        return text.encode()

    def _repair_bytes(self, tokens: list[int]) -> list[int]:
        """Respell each run of byte tokens as valid UTF-8.

        `tokenizers` replaces a whole run when one byte of it is bad, which would take back characters that a stream
        has already given out.
        """
        repaired: list[int] = []
        for is_bytes, run in itertools.groupby(tokens, self._byte_of_token.__contains__):
            if is_bytes:
                valid = bytes(self._byte_of_token[token] for token in run).decode(errors="replace").encode()
                repaired += [self._token_of_byte[byte] for byte in valid if byte in self._token_of_byte]
            else:
                repaired += run
        return repaired


@dataclass(frozen=True)
class TokenizerFiles:
    """What a folder's tokenizer files say."""

    vocabulary: Vocabulary
    special_tokens: dict[str, str]  # by role, such as {"eos_token": "</s>"}
    chat_templates: dict[str, str]  # by name; a lone template is "default"

    def special_id(self, role: str) -> int | None:
        """The id of the token that has a role such as "bos_token", if there is one."""
        name = self.special_tokens.get(role)
        return None if name is None else self.vocabulary.backend.token_to_id(name)


def load_tokenizer(path: Path) -> TokenizerFiles:
    """Read a tokenizer.json, or the one in a folder, with the files beside it."""
    file = path / "tokenizer.json" if path.is_dir() else path
    settings = read_optional_json(file.with_name("special_tokens_map.json"))
    settings |= read_optional_json(file.with_name("tokenizer_config.json"))
    special_tokens = _special_tokens(settings)
    if not file.exists() and _has_gpt2_files(file.parent, settings):
        backend = _load_gpt2_backend(file.parent)
        special_tokens = dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>") | special_tokens
    else:
        backend = _load_backend(file)
    # transformers treats the named tokens as special even where tokenizer.json has them as ordinary ones.
    added = {token.content for token in backend.get_added_tokens_decoder().values() if token.special}
    backend.add_special_tokens(
        [name for name in special_tokens.values() if name not in added and backend.token_to_id(name) is not None]
    )
    return TokenizerFiles(Vocabulary(backend), special_tokens, _chat_templates(file.parent, settings))


def _load_backend(file: Path) -> tokenizers.Tokenizer:
    if not file.exists():
        raise ModelError(f"{file} is missing; transformers writes one with `tokenizer.save_pretrained(folder)`")
    text = read_text(file)
    try:
        backend = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise ModelError(f"{file} is damaged, cut short or not a tokenizer: {error}") from None
    # Whatever was switched on when the file was saved would silently cut or pad every prompt.
    backend.no_truncation()
    backend.no_padding()
    return backend


def _has_gpt2_files(folder: Path, settings: dict[str, Any]) -> bool:
    """Other tokenizers use the same two files, but split text by rules that the files do not hold."""
    is_gpt2 = str(settings.get("tokenizer_class", "GPT2Tokenizer")).startswith("GPT2Tokenizer")
    is_plain = not settings.get("add_prefix_space") and not read_optional_json(folder / "added_tokens.json")
    return is_gpt2 and is_plain and (folder / "vocab.json").exists() and (folder / "merges.txt").exists()


def _load_gpt2_backend(folder: Path) -> tokenizers.Tokenizer:
    vocab, lines = read_json(folder / "vocab.json"), read_text(folder / "merges.txt").split("\n")
    merges = [line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")]
    if damaged := [pair for pair in merges if any(part not in vocab for part in (*pair, "".join(pair)))]:
        raise ModelError(f"{folder / 'merges.txt'} does not belong to vocab.json, which cannot merge {damaged[0]}")
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    return backend


def _special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    """A token is saved as its text, or as an object with a "content"."""
    extra = settings.get("extra_special_tokens")
    named = settings | extra if isinstance(extra, dict) else settings
    names = {role: value.get("content") if isinstance(value, dict) else value for role, value in named.items()}
    return {role: name for role, name in names.items() if role.endswith("_token") and name and isinstance(name, str)}


def _chat_templates(folder: Path, settings: dict[str, Any]) -> dict[str, str]:
    """Template files win over tokenizer_config.json, which holds a string or a list of named ones."""
    templates = {file.stem: read_text(file) for file in folder.glob(NAMED_TEMPLATES)}
    if (file := folder / "chat_template.jinja").exists():
        return templates | {"default": read_text(file)}
    saved = (
        settings.get("chat_template") or read_optional_json(folder / "chat_template.json").get("chat_template") or []
    )
    if isinstance(saved, str):
        return templates | {"default": saved}
    try:
        return templates | {entry["name"]: entry["template"] for entry in saved}
    except (KeyError, TypeError):
        raise ModelError(f"chat_template in {folder} must be a string or a list of names and templates") from None
