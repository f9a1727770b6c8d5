"""A tokenizer's vocabulary, indexed for llguidance.

Left to itself, llguidance takes every added token of the form `<...>` as special. It also encodes the text that a
grammar dictates into special tokens, which that grammar then rejects.
"""

import functools
import json
import re
from collections.abc import Sequence

from ortgen.text.grammar_matcher import call_llguidance
from ortgen.text.vocabulary import Vocabulary

# A string, a comment, a regex or a token's name. Only the last is of interest, but the others may hold one.
_LARK_PART = re.compile(r'"(?:\\.|[^"\\\n])*+"?|(?://|#).*|/(?:\\.|[^/\\])*+/?|<[^<>\s]++>')


class GrammarVocabulary:
    """Special tokens are no text to a grammar, and all others are. Raises ValueError if llguidance cannot read it."""

    def __init__(self, vocabulary: Vocabulary, size: int, eos_tokens: Sequence[int]) -> None:
        from llguidance import LLTokenizer

        added = {token: details.content for token, details in vocabulary.backend.get_added_tokens_decoder().items()}
        special = {*vocabulary.special_ids, *(added.keys() & eos_tokens)}
        self.names = tuple(added.values())
        """Of the added tokens."""
        (word,) = vocabulary.encode(["a"], False)
        self.marks_start = b"".join(map(vocabulary.token_bytes, word)) == b" " + vocabulary.decode(word, False).encode()
        """Whether a text's tokens begin with a space, which decoding drops."""
        self._text_tokens = {name: token for token, name in added.items() if token not in special}

        sizes = {"n_vocab": max(size, vocabulary.size), "eos_token": list(eos_tokens)}
        encoder = call_llguidance(LLTokenizer, _without(special, vocabulary), slices=[], **sizes)

        def spelling(token: int) -> bytes:
            if token in added:
                return str(added[token]).encode()
            return b"" if vocabulary.backend.id_to_token(token) is None else bytes(encoder.decode_bytes([token]))

        # Not a TokenizerWrapper, whose Python code would raise a pending Ctrl-C inside llguidance, where it is lost.
        wrapper = functools.partial(encoder.tokenize_str)
        vars(wrapper).update(
            is_tokenizer_wrapper=True,
            tokens=[spelling(token) for token in range(vocabulary.size)] + [b""] * (size - vocabulary.size),
            special_token_ids=sorted(special),
            eos_token_id=eos_tokens[0],
            bos_token_id=None,
        )
        self.index = call_llguidance(LLTokenizer, wrapper, **sizes)

    def number_tokens(self, lark: str) -> str:
        """A Lark grammar with ids for the names of added tokens, since llguidance finds only special ones by name."""
        tokens = self._text_tokens
        return _LARK_PART.sub(
            lambda part: f"<[{tokens[part[0]]}]>" if part[0] in tokens and part[0][0] == "<" else part[0], lark
        )


def _without(special: set[int], vocabulary: Vocabulary) -> str:
    """The text of a tokenizer.json that does not look for these added tokens."""
    saved = json.loads(vocabulary.backend.to_str())
    if isinstance(pieces := saved["model"]["vocab"], dict):
        # An added token that is not among the pieces is numbered by its place in the list.
        pieces.update({token["content"]: token["id"] for token in saved["added_tokens"]})
        saved["added_tokens"] = [token for token in saved["added_tokens"] if token["id"] not in special]
    if (saved["decoder"] or {}).get("type") == "Metaspace":  # As T5 has it. llguidance knows only Llama's spelling.
        mark = saved["decoder"]["replacement"]
        steps = [{"type": "Replace", "pattern": {"String": mark}, "content": " "}, {"type": "ByteFallback"}]
        saved["decoder"], saved["normalizer"] = {"type": "Sequence", "decoders": steps}, None
        saved["pre_tokenizer"] = {"type": "Metaspace", "replacement": mark, "prepend_scheme": "never", "split": False}
    return json.dumps(saved)
