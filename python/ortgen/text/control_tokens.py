"""Keeping a control token that someone wrote out, such as `<|im_end|>`, apart from one that a template wrote.

`escape` breaks each spelling with a mark that survives any template. `encode` then uses a copy of the tokenizer that
knows the control tokens only by secret names, so every other rule of the tokenizer applies as usual.
"""

import functools
import itertools
import json
import re
import secrets
from collections.abc import Iterable
from typing import Any

import tokenizers

from ortgen.text.vocabulary import Vocabulary

_MARK = str(10**24 + secrets.randbelow(10**24))  # digits, which no filter changes
_SECRET = secrets.token_hex(12)


def any_of(spellings: Iterable[str]) -> str:
    """A regex for the longest of these strings. It is a trie, since a vocabulary may have thousands."""
    words = sorted(set(spellings))
    branches: list[str] = [
        re.escape(first) + any_of(word[1:] for word in group)
        for first, group in itertools.groupby(filter(None, words), lambda word: word[0])
    ]
    if not branches:
        return "" if words else "(?!)"
    if words[0] and len(branches) == 1:
        return branches[0]
    return f"(?:{'|'.join(branches)}){'' if words[0] else '?'}"


def unescape(text: str) -> str:
    """The text without the marks of `ControlTokens.escape`."""
    return text.replace(_MARK, "")


class ControlTokens:
    """The special tokens, and the other added tokens that `markup` uses as tags: some models' roles are such."""

    def __init__(self, vocabulary: Vocabulary, markup: str) -> None:
        self._vocabulary = vocabulary
        self._ids = {
            token.content: number
            for number, token in vocabulary.backend.get_added_tokens_decoder().items()
            if token.content.strip() and (token.special or (token.content[0] in "<[" and token.content in markup))
        }
        self._spelling = re.compile(any_of(self._ids))
        self._unescaped = re.compile(f"{self._spelling.pattern}(?!{_MARK})")
        self._start = re.compile(f"(?=({self._spelling.pattern})).", re.DOTALL)

    def escape(self, value: Any, allowed: str = "") -> Any:
        """JSON data with a mark in each control token that its strings spell, other than those in `allowed`."""
        if isinstance(value, str):
            return self._start.sub(lambda found: found[0] if found[1] in allowed else found[0] + _MARK, value)
        if isinstance(value, dict):
            return {self.escape(key, allowed): self.escape(item, allowed) for key, item in value.items()}
        return [self.escape(item, allowed) for item in value] if isinstance(value, list) else value

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        """The ids of a text in which only the spellings that were not escaped are control tokens."""
        if _MARK not in text:
            [tokens] = self._vocabulary.encode([text], add_special_tokens)
            # A normaliser can make a control token of other characters, such as full-width ones.
            [added] = self._vocabulary.encode([""], add_special_tokens)
            ids = set(self._ids.values())
            if sum(token in ids for token in tokens) <= len(self._spelling.findall(text)) + len(added):
                return tokens
        renamed = self._unescaped.sub(lambda found: _secret_name(self._ids[found[0]]), text)
        return self._renamed.encode([unescape(renamed)], add_special_tokens)[0]

    @functools.cached_property
    def _renamed(self) -> Vocabulary:
        saved = json.loads(self._vocabulary.backend.to_str())
        names, model = {name: _secret_name(number) for name, number in self._ids.items()}, saved["model"]
        for token in saved["added_tokens"]:
            token["content"] = names.get(token["content"], token["content"])
        if isinstance(model["vocab"], dict):
            pieces = {names.get(piece, piece): number for piece, number in model["vocab"].items()}
            # An added token that is not among the pieces would be numbered by its place in the list.
            model["vocab"] = pieces | {token["content"]: token["id"] for token in saved["added_tokens"]}
        else:
            model["vocab"] = [[names.get(piece, piece), score] for piece, score in model["vocab"]]
        if "merges" in model:
            model["merges"] = [pair for pair in model["merges"] if names.keys().isdisjoint([*pair, "".join(pair)])]
        if model.get("unk_token") in names:
            model["unk_token"] = names[model["unk_token"]]
        return Vocabulary(tokenizers.Tokenizer.from_str(json.dumps(saved)))


def _secret_name(token: int) -> str:
    return f"<{_SECRET}{token}>"
