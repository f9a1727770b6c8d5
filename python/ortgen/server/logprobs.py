"""Log-probabilities in OpenAI's two forms."""

import codecs
import functools
from collections.abc import Sequence
from typing import Any

from ortgen.model.engine import TokenLogprobs
from ortgen.text.vocabulary import Vocabulary

_LOWEST = -9999.0  # JSON has no infinity; this is OpenAI's stand-in


@functools.lru_cache(maxsize=1 << 16)  # A reply may name the same few thousand tokens a million times.
def name_and_bytes(vocabulary: Vocabulary, token: int) -> tuple[str, tuple[int, ...]]:
    """A token's name and its bytes. Unlike a list for each use, a tuple costs the garbage collector nothing."""
    data = vocabulary.token_bytes(token)
    try:
        return data.decode(), tuple(data)
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data), tuple(data)


def chat_logprobs(vocabulary: Vocabulary, scored: TokenLogprobs) -> dict[str, Any]:
    """One entry of a chat choice's "logprobs.content"."""

    def entry(token: int, logprob: float) -> dict[str, Any]:
        name, data = name_and_bytes(vocabulary, token)
        return {"token": name, "logprob": max(logprob, _LOWEST), "bytes": data}

    return entry(scored.token, scored.logprob) | {"top_logprobs": [entry(*other) for other in scored.top]}


class CompletionLogprobs:
    """Builds the four parallel lists of a plain completion, chunk by chunk, keeping track of the offset.

    With `starts_text`, the reply is decoded as a text of its own, which may drop its first token's space.
    """

    def __init__(self, vocabulary: Vocabulary, prompt_text: str, *, starts_text: bool = False) -> None:
        self._starts_text = starts_text
        self._vocabulary = vocabulary
        self._prompt_text = prompt_text
        self._offset = len(prompt_text)
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")

    def of_prompt(self, tokens: Sequence[int], scored: Sequence[TokenLogprobs]) -> dict[str, list[Any]]:
        """The prompt's lists. Nothing predicts its first token, which has null."""
        offsets, offset = [], 0
        characters = codecs.getincrementaldecoder("utf-8")("replace")
        for token in tokens:
            offsets.append(offset)
            # The text lacks the BOS and the leading space that the tokenizer may have added.
            piece = characters.decode(self._vocabulary.token_bytes(token))
            offset += next(len(form) for form in (piece, piece[1:], "") if self._prompt_text.startswith(form, offset))
        return self._lists(tokens, [None, *scored], offsets)

    def of_generated(self, scored: TokenLogprobs | None) -> dict[str, list[Any]]:
        """The lists for one more generated token, or for none."""
        if scored is None:
            return self._lists([], [], [])
        offset = self._offset
        if scored.token not in self._vocabulary.special_ids:
            piece = self._characters.decode(self._vocabulary.token_bytes(scored.token))
            if self._starts_text and piece == " " + self._vocabulary.decode([scored.token], False):
                piece = piece[1:]
            self._offset, self._starts_text = offset + len(piece), False
        return self._lists([scored.token], [scored], [offset])

    def _lists(
        self, tokens: Sequence[int], scored: Sequence[TokenLogprobs | None], offsets: list[int]
    ) -> dict[str, list[Any]]:
        return {
            "tokens": [self._name(token) for token in tokens],
            "token_logprobs": [None if entry is None else max(entry.logprob, _LOWEST) for entry in scored],
            "top_logprobs": [None if entry is None else self._alternatives(entry) for entry in scored],
            "text_offset": offsets,
        }

    def _alternatives(self, scored: TokenLogprobs) -> dict[str, float]:
        """The likeliest tokens and the actual one. Of two that are spelt alike, the likelier stays."""
        alternatives: dict[str, float] = {}
        for token, logprob in [*scored.top, (scored.token, scored.logprob)]:
            alternatives.setdefault(self._name(token), max(logprob, _LOWEST))
        return alternatives

    def _name(self, token: int) -> str:
        return name_and_bytes(self._vocabulary, token)[0]
