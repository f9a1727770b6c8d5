"""An encoder's tokenizer: texts and pairs of texts, cut to length and framed by the special tokens."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import tokenizers

from ortgen._errors import ModelError
from ortgen.config.settings import Settings
from ortgen.sources.folder import ModelFolder
from ortgen.text.tokenizer_files import load_tokenizer

# Far more than a token's usual length, so that this many for each token nearly always fill a row.
_CHARACTERS_PER_TOKEN = 16
_END_OF_WORD = re.compile(r"\S(?= )")


class Row(NamedTuple):
    """What an encoder reads of one text or pair."""

    tokens: list[int]
    types: Sequence[int] = ()
    """Of the tokens. Empty means that all are 0."""
    unpooled: int = 0
    """How many of the first tokens are a prompt that the pooling leaves out."""


class _Part(NamedTuple):
    """In a framed text or pair: the place of one of the texts, or else a special token."""

    text: int | None
    token: int
    type: int


class EncoderTokenizer:
    """Reads a folder's tokenizer. Raises ModelError if that of an export pads on the left or has no pad token.

    The converter's graphs mind neither, as they count positions from each text's start and never read the padding.
    """

    def __init__(self, folder: ModelFolder, *, is_export: bool) -> None:
        files = load_tokenizer(folder, add_roles=False)
        self._backend, self._folder = files.vocabulary.backend, folder
        self.size = files.vocabulary.size
        settings = Settings.read(folder, "tokenizer_config.json", optional=True)
        self.max_length = settings.limit("model_max_length")
        self.frame: list[int] = self._backend.encode("").ids
        """An empty text, which is only the special tokens that frame every text."""
        self.pad_id = self._export_pad_id(settings, files.special_tokens) if is_export else 0
        self._pairs_cut_left = settings.get("truncation_side") == "left"
        self._texts_cut_left = self._pairs_cut_left and not is_export  # Exports have always lost a text's end.
        inputs = settings.get("model_input_names")
        self._has_types = not isinstance(inputs, list) or "token_type_ids" in inputs

    def encode(self, text: str, max_length: int) -> list[int]:
        """One text's tokens, of which at most `max_length` are kept, special ones included."""
        room = max_length - len(self.frame)
        tokens = _cut(self._tokens(text, None if self._texts_cut_left else room), room, self._texts_cut_left)
        return _framed(self._text_parts, [tokens]).tokens

    def encode_pairs(
        self, first: str, seconds: Iterable[str], max_length: int, second_limit: int | None = None
    ) -> Iterator[Row]:
        """`first` with each of `seconds`, which are read up to `second_limit` tokens.

        A pair is cut as by transformers' "longest_first". `max_length` must leave room for a token of each text.
        """
        room, left = max_length - self.pair_overhead, self._pairs_cut_left
        first_tokens = self._tokens(first, None)
        # With one token more than this, the second text is the longer, and has more than fits.
        enough = None if left else min(max(room, len(first_tokens)), second_limit or 1 << 31)
        for second in seconds:
            pair = [first_tokens, self._tokens(second, enough)[:second_limit]]
            kept = _longest_first(len(pair[0]), len(pair[1]), room)
            row = _framed(self._pair_parts, [_cut(text, count, left) for text, count in zip(pair, kept, strict=True)])
            yield row if self._has_types else Row(row.tokens)

    def prompt_length(self, prompt: str, max_length: int) -> int:
        """The tokens that a prompt and the special tokens before it take."""
        ends_in_special = self._text_parts[-1].text is None
        return len(self.encode(prompt, max_length)) - ends_in_special if prompt else 0

    @functools.cached_property
    def pair_overhead(self) -> int:
        """The special tokens around a pair."""
        return sum(part.text is None for part in self._pair_parts)

    @functools.cached_property
    def _text_parts(self) -> list[_Part]:
        return self._find_parts(1)

    @functools.cached_property
    def _pair_parts(self) -> list[_Part]:
        return self._find_parts(2)

    def _find_parts(self, texts: int) -> list[_Part]:
        """We frame texts ourselves, as the library would tokenize a query again for each document."""
        sample = self._backend.id_to_token(self.pad_id) or "a"
        found: tokenizers.Encoding = self._backend.encode(sample, sample if texts == 2 else None)
        # Not `sequence_ids`, which some post-processors leave out.
        columns = list(zip(found.special_tokens_mask, found.ids, found.type_ids, strict=True))
        size, numbers, parts = len(self._tokens(sample, None)), itertools.count(), list[_Part]()
        while columns:
            is_special, token, kind = columns[0]
            parts.append(_Part(None, token, kind) if is_special else _Part(next(numbers), 0, kind))
            del columns[: 1 if is_special else max(size, 1)]
        if next(numbers) != texts:
            raise ModelError(
                f"the tokenizer in {self._folder} does not give a text's tokens once, between special ones"
            )
        return parts

    def _tokens(self, text: str, enough: int | None) -> list[int]:
        """Without special tokens: all, or else more than `enough`. A batch call would start a pool of threads."""
        # The start of a long text gives the same row, without the time to tokenize what is then dropped.
        if enough is not None and (cut := _END_OF_WORD.search(text, min(_CHARACTERS_PER_TOKEN * enough, len(text)))):
            start: list[int] = self._backend.encode(text[: cut.end()], add_special_tokens=False).ids
            if len(start) > enough:
                return start
        return list(self._backend.encode(text, add_special_tokens=False).ids)

    def _export_pad_id(self, settings: Settings, special_tokens: dict[str, str]) -> int:
        folder = self._folder
        padding = Settings.read(folder, "tokenizer.json", optional=True).section("padding")
        if str(settings.get("padding_side") or padding.get("direction")).lower() == "left":
            raise ModelError(
                f"the tokenizer in {folder} pads on the left; encoders are run with padding on the right, "
                "where such a model would read the wrong positions"
            )
        pad_token = special_tokens.get("pad_token") or padding.get("pad_token")
        pad_id: int | None = self._backend.token_to_id(pad_token) if pad_token else None
        if pad_id is None:
            problem = f"lacks its pad token {pad_token!r}" if pad_token else "has no pad token"
            raise ModelError(
                f"the tokenizer in {folder} {problem}, which batches need: set pad_token in tokenizer_config.json"
            )
        return pad_id


def _cut(tokens: list[int], count: int, left: bool) -> list[int]:
    return tokens[max(len(tokens) - count, 0) :] if left else tokens[:count]


def _longest_first(first: int, second: int, room: int) -> tuple[int, int]:
    """How many tokens of two texts to keep. The shorter keeps up to half of the room, and the longer has the rest."""
    shorter = min(first, second, room // 2)
    longer = min(max(first, second), room - shorter)
    return (longer, shorter) if first > second else (shorter, longer)


def _framed(parts: list[_Part], texts: list[list[int]]) -> Row:
    tokens: list[int] = []
    types: list[int] = []
    for part in parts:
        run = [part.token] if part.text is None else texts[part.text]
        tokens += run
        types += [part.type] * len(run)
    return Row(tokens, types)
