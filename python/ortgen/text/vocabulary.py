"""Text to token ids and back, over a loaded Hugging Face tokenizer."""

import itertools

import tokenizers

# Below this many characters, encoding is too quick to be worth `tokenizers` starting its threads and freeing the GIL.
_LONG_TEXT = 10_000
_USUAL_CHARACTERS_PER_TOKEN = 4
_PIECE_CHARACTERS = 16_384
_TOKENS_PER_CUT = 64  # far more than cutting a word in two adds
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

    def is_far_over(self, text: str, limit: int) -> bool:
        """Whether a long text has more than `limit` tokens, judged from no more of it than shows that.

        Encoding takes about 100 bytes of memory a character, so ask this first. False means that it has to be encoded.
        """
        if len(text) <= max(_PIECE_CHARACTERS, _USUAL_CHARACTERS_PER_TOKEN * limit):
            return False
        pieces = (text[start : start + _PIECE_CHARACTERS] for start in range(0, len(text), _PIECE_CHARACTERS))
        counts = (len(self.encode([piece], False)[0]) - _TOKENS_PER_CUT for piece in pieces)
        return any(total > limit for total in itertools.accumulate(counts))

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
