"""The token ids and search options that a folder's Hugging Face files give a model."""

import warnings
from collections.abc import Iterable
from typing import Any

from ortgen._errors import ModelError
from ortgen.config.generation_extras import GENERATION_CONFIG
from ortgen.config.settings import Settings
from ortgen.config.tokenizer_files import listed_tokens, read_tokenizer_settings, special_token_names
from ortgen.sources.folder import ModelFolder

_USUAL_TOKENS = {
    "bos": ("<s>", "<|begin_of_text|>", "<bos>", "[BOS]"),
    "eos": ("</s>", "<|endoftext|>", "<|end_of_text|>", "<eos>", "<|im_end|>", "<|eot_id|>", "<end_of_turn>", "[EOS]"),
    "pad": ("<pad>", "[PAD]"),
}
# For each option: its types, its least value and its greatest.
_FLAG, _NUMBER, _COUNT = (bool,), (int, float), (int,)
_SEARCH_OPTIONS: dict[str, tuple[tuple[type, ...], float, float]] = {
    "do_sample": (_FLAG, 0, 1),
    "early_stopping": (_FLAG, 0, 1),
    "length_penalty": (_NUMBER, -1e9, 1e9),
    "min_length": (_COUNT, 0, 1e9),
    "no_repeat_ngram_size": (_COUNT, 0, 1e9),
    "num_beams": (_COUNT, 1, 1024),
    "num_return_sequences": (_COUNT, 1, 1024),
    "repetition_penalty": (_NUMBER, 1e-6, 1e9),
    "temperature": (_NUMBER, 0, 1e9),
    "top_k": (_COUNT, 0, 1e9),
    "top_p": (_NUMBER, 0, 1),
}


class GenerationDefaults:
    """Asks the generation_config.json in `folder`, then `config`, then the tokenizer.

    A value that cannot be used gives a warning and counts as absent: published files have them, and the caller can
    set every one.
    """

    def __init__(self, folder: ModelFolder, config: Settings, tokenizer_folder: ModelFolder) -> None:
        # Before there was such a file, config.json held these settings, and transformers still looks there.
        self.generation = Settings.read(folder, GENERATION_CONFIG) if folder.has(GENERATION_CONFIG) else config
        self._config = config
        settings = read_tokenizer_settings(tokenizer_folder)
        self._names = special_token_names(settings)
        listed = listed_tokens(tokenizer_folder, settings).items()
        added = {str(saved.get("content") if isinstance(saved, dict) else saved): token for token, saved in listed}
        pieces = _vocabulary(tokenizer_folder)
        self.vocabulary = added | pieces if pieces else {}

    def search(self, keys: Iterable[str]) -> dict[str, Any]:
        """Those of the search options `keys` that are set."""
        search = {}
        for key in keys:
            (types, least, most), value = _SEARCH_OPTIONS[key], self.generation.get(key)
            if key == "top_k" and value == -1:  # vLLM's spelling of "no limit"
                value = 0
            if type(value) in types and least <= value <= most:
                search[key] = value
            elif value is not None:
                _ignore(self.generation, key)
        return search

    def token_ids(self, vocab_size: int | None) -> dict[str, Any]:
        """bos_token_id, eos_token_id and pad_token_id, as far as they are known, in the form of genai_config.json."""
        bos, eos, pad = (self.ids(role, vocab_size or 2**31) for role in ("bos", "eos", "pad"))
        endings = list(dict.fromkeys(eos + self._end_of_turn(vocab_size or 2**31)))
        ids = {"bos_token_id": bos[:1], "eos_token_id": endings, "pad_token_id": (pad or eos)[:1]}
        return {key: found[0] if len(found) == 1 else found for key, found in ids.items() if found}

    def tokenizer_eos(self, vocab_size: int) -> list[int]:
        """The id of the tokenizer's eos_token, if it has one that the model can write."""
        token = self.vocabulary.get(self._names.get("eos_token", ""))
        return [token] if type(token) is int and 0 <= token < vocab_size else []

    def _end_of_turn(self, vocab_size: int) -> list[int]:
        """The tokenizer's EOS, unless someone has listed the endings. Qwen3.5's config.json has only that of a text."""
        is_chosen = self.generation is not self._config and not self.generation.get("_from_model_config")
        return [] if is_chosen and self.generation.get("eos_token_id") is not None else self.tokenizer_eos(vocab_size)

    def ids(self, role: str, vocab_size: int) -> list[int]:
        """Those for a role such as "eos" or "decoder_start" that are in the vocabulary."""

        def usable(tokens: Iterable[Any]) -> list[int]:
            # Configs carry ids such as -1 for "none".
            return [token for token in tokens if type(token) is int and 0 <= token < vocab_size]

        key = f"{role}_token_id"
        for settings in [self._config] if self.generation is self._config else [self.generation, self._config]:
            value = settings.get(key)
            listed = value if isinstance(value, list) else [value]
            if value is not None and any(type(token) is not int for token in listed):
                _ignore(settings, key)
            elif ids := usable(listed):
                return ids
        name = self._names.get(f"{role}_token")
        return usable(
            map(self.vocabulary.get, [name] if name and name in self.vocabulary else _USUAL_TOKENS.get(role, ()))
        )


def _ignore(settings: Settings, key: str) -> None:
    warnings.warn(f"{settings.path}: ignoring {key}, which cannot be {settings.get(key)!r:.80}", stacklevel=2)


def _vocabulary(folder: ModelFolder) -> dict[str, int]:
    tokenizer = folder.read_json("tokenizer.json", optional=True)
    try:
        vocab = tokenizer.get("model", {}).get("vocab", {})
        pieces = vocab if isinstance(vocab, dict) else {piece: index for index, (piece, _) in enumerate(vocab)}
        return pieces | {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}
    except (AttributeError, KeyError, TypeError, ValueError):
        path = folder.path / "tokenizer.json"
        raise ModelError(f"{path} is not a Hugging Face tokenizer: its vocabulary cannot be read") from None
