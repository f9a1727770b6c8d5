"""An encoder's tokenizer: special tokens on, cut on the right, and one that is meant to pad on the right."""

import re

from ortgen._errors import ModelError
from ortgen.config.settings import Settings
from ortgen.sources.folder import ModelFolder
from ortgen.text.tokenizer_files import load_tokenizer

# Far more than a token's usual length, so that this many for each token nearly always fill a row.
_CHARACTERS_PER_TOKEN = 16
_END_OF_WORD = re.compile(r"\S(?= )")


class EncoderTokenizer:
    """Reads a folder's tokenizer. Raises ModelError if it pads on the left or has no pad token."""

    def __init__(self, folder: ModelFolder) -> None:
        files = load_tokenizer(folder, add_roles=False)
        self._backend = files.vocabulary.backend
        self.size = files.vocabulary.size
        settings = Settings.read(folder, "tokenizer_config.json", optional=True)
        self.max_length = settings.limit("model_max_length")
        # An empty text, which is only the special tokens that frame every text.
        self.frame: list[int] = self._backend.encode("").ids

        padding = Settings.read(folder, "tokenizer.json", optional=True).section("padding")
        if str(settings.get("padding_side") or padding.get("direction")).lower() == "left":
            raise ModelError(
                f"the tokenizer in {folder} pads on the left; encoders are run with padding on the right, "
                "where such a model would read the wrong positions"
            )
        pad_token = files.special_tokens.get("pad_token") or padding.get("pad_token")
        pad_id = self._backend.token_to_id(pad_token) if pad_token else None
        if pad_id is None:
            problem = f"lacks its pad token {pad_token!r}" if pad_token else "has no pad token"
            raise ModelError(
                f"the tokenizer in {folder} {problem}, which batches need: set pad_token in tokenizer_config.json"
            )
        self.pad_id: int = pad_id
        self._enough_characters = 0

    def truncate_at(self, max_length: int) -> None:
        """Keep at most this many tokens of a text, special ones included."""
        self._backend.enable_truncation(max_length, direction="right")
        self._enough_characters = _CHARACTERS_PER_TOKEN * max_length

    def encode(self, text: str) -> list[int]:
        """One text's tokens. The batch call of `tokenizers` would start a pool of threads."""
        # The start of a long text gives the same row, without the time to tokenize what is then dropped.
        if cut := _END_OF_WORD.search(text, self._enough_characters):
            start = self._backend.encode(text[: cut.end()])
            if start.overflowing:
                return list(start.ids)
        return list(self._backend.encode(text).ids)
