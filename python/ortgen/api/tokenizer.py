"""`Tokenizer`: text to token ids and back, and chat templates."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._errors import ArgumentError, ModelError
from ortgen.api.config import Config
from ortgen.api.model import Model
from ortgen.api.tensor import Tensor
from ortgen.loading import resolve
from ortgen.sources.folder import ModelFolder
from ortgen.text import chat_template
from ortgen.text.chat_template import Records
from ortgen.text.tokenizer_files import TokenizerFiles, load_tokenizer

TokenizerStream = _core.TokenizerStream

_OPTIONS = ("add_special_tokens", "skip_special_tokens")
_VARIABLES = "chat_template_kwargs"
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class Tokenizer(_core.Tokenizer):
    """The tokenizer of a Model, a Config, a folder, a tokenizer.json or a hub name. Safe to share between threads."""

    def __init__(self, source: Model | Config | str | os.PathLike[str]) -> None:
        folder, filename, config = _locate(source)
        _check_ids(config, folder)
        self._files = load_tokenizer(folder, filename or "tokenizer.json")
        self._config = config
        self._template_variables: dict[str, Any] = {}
        self._bos_token_id: int | None = config.get("bos_token_id", self._files.special_id("bos_token"))
        self._eos_token_ids, pad_token_id = _eos_and_pad(config, self._files, None if filename else folder)
        vocab_size = max(self._files.vocabulary.size, config.get("vocab_size") or 0)
        super().__init__(self._files.vocabulary, vocab_size, pad_token_id)

    @property
    def bos_token_id(self) -> int | None:
        """The id that begins a sequence, if the model has one."""
        return self._bos_token_id

    @property
    def eos_token_ids(self) -> npt.NDArray[np.int32]:
        """The ids that end a sequence."""
        return np.array(self._eos_token_ids, np.int32)

    @property
    def bot_token_id(self) -> int:
        """The id that begins a tool call. Raises if the model has none, as the next three do."""
        return self._marker("bot_token_id", "<tool_call>", "<|tool_call|>")

    @property
    def eot_token_id(self) -> int:
        """The id that ends a tool call."""
        return self._marker("eot_token_id", "</tool_call>", "<|/tool_call|>")

    @property
    def bor_token_id(self) -> int:
        """The id that begins reasoning."""
        return self._marker("bor_token_id", "<think>")

    @property
    def eor_token_id(self) -> int:
        """The id that ends reasoning."""
        return self._marker("eor_token_id", "</think>")

    def encode(self, text: str) -> npt.NDArray[np.int32]:
        """The token ids of a text. BOS and its kin are added only after `update_options(add_special_tokens=True)`."""
        return self._encode(check_text(text, "text"))

    def encode_batch(self, texts: Iterable[str]) -> Tensor:
        """The token ids of each text, as an int32 array padded on the right."""
        return Tensor(self._encode_batch(_check_texts(texts, "texts")))

    def to_token_id(self, token: str) -> int:
        """The id of one token as the vocabulary spells it, or -1 if there is none."""
        found: int | None = self._files.vocabulary.backend.token_to_id(check_text(token, "token"))
        return -1 if found is None else found

    def create_stream(self, *, stop: str | Iterable[str] = (), context: npt.ArrayLike = ()) -> TokenizerStream:
        """A decoder for tokens that arrive one at a time.

        Its text ends before the first of the `stop` strings. `context` is the tokens that the text continues: without
        it, a SentencePiece vocabulary drops the space before the first word.
        """
        return self._create_stream(_check_texts([stop] if isinstance(stop, str) else stop, "stop"), context)

    def update_options(self, **options: Any) -> None:
        """Set options by name. One bad value changes nothing.

        `add_special_tokens` is for encoding (off at first) and `skip_special_tokens` for decoding (on at first).
        `chat_template_kwargs`, a dict or the same as JSON, replaces the variables that every chat template is given.
        """
        variables = _read_variables(options.pop(_VARIABLES, self._template_variables))
        for name, value in options.items():
            if name not in _OPTIONS:
                known = f"{', '.join(_OPTIONS)} and {_VARIABLES}"
                raise ArgumentError(f"unknown tokenizer option {name!r}; the options are {known}")
            if str(value).lower() not in _FLAGS:
                raise ArgumentError(f"{name} must be true or false, not {value!r}")
        self._set_options(**{name: _FLAGS[str(value).lower()] for name, value in options.items()})
        self._template_variables = variables

    def apply_chat_template(
        self,
        messages: Records,
        *,
        template_str: str | None = None,
        tools: Records | None = None,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> str:
        """The prompt for a conversation, as transformers renders it.

        `messages` and `tools` are lists of dicts, or the same as JSON. `template_str`, unless empty, replaces the
        model's template. Other keywords, such as Qwen's `enable_thinking`, become variables of the template.
        """
        tool_list = chat_template.read_records(tools, "tools") if tools else None
        given = {
            "messages": chat_template.read_messages(messages),
            "tools": tool_list,
            "documents": None,
            "add_generation_prompt": add_generation_prompt,
        }
        source = template_str or self._chat_template(with_tools=bool(tool_list))
        if source is None:
            raise ArgumentError("this model has no chat template: pass template_str=, or prompt it with plain text")
        file = None if template_str else self._files.template_files[self._template_name(bool(tool_list))]
        known = self._files.special_tokens | self._template_variables
        return chat_template.render(source, known | given | variables, file)

    def _chat_template(self, *, with_tools: bool = False) -> str | None:
        return self._files.chat_templates.get(self._template_name(with_tools))

    def _template_name(self, with_tools: bool) -> str:
        return "tool_use" if with_tools and "tool_use" in self._files.chat_templates else "default"

    def _marker(self, name: str, *spellings: str) -> int:
        """From the config, or else from the vocabulary."""
        for token in (self._config.get(name), *map(self.to_token_id, spellings)):
            if isinstance(token, int) and token >= 0:
                return token
        raise ArgumentError(f"{name} is not defined for this model, whose vocabulary has no {spellings[0]}")


def check_text(text: object, what: str) -> str:
    """`text`, if it is a string that UTF-8 can hold."""
    if not isinstance(text, str):
        raise ArgumentError(f"{what} must be a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"{what} is not valid Unicode: it has a lone surrogate at index {error.start}") from None
    return text


def _check_texts(texts: Iterable[str], what: str) -> list[str]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise ArgumentError(f"{what} must be a list of str, not {type(texts).__name__}")
    return [check_text(text, f"{what}[{index}]") for index, text in enumerate(texts)]


def _read_variables(value: object) -> dict[str, Any]:
    try:
        variables = json.loads(value if isinstance(value, str) else json.dumps(value))
    except (TypeError, ValueError, RecursionError):
        variables = None
    if not isinstance(variables, dict):
        raise ArgumentError(f"{_VARIABLES} must be a dict, or the same as JSON, not {value!r:.80}")
    return variables


def _check_ids(config: dict[str, Any], folder: ModelFolder) -> None:
    for key in ("vocab_size", "pad_token_id", "eos_token_id"):
        given = config.get(key)
        values = given if key == "eos_token_id" and isinstance(given, list) else [given]
        if given is not None and not all(isinstance(value, int) and abs(value) < 2**31 for value in values):
            raise ModelError(f"the config in {folder}: {key} must be a 32-bit integer, not {given!r}")


def _eos_and_pad(config: dict[str, Any], files: TokenizerFiles, folder: ModelFolder | None) -> tuple[list[int], int]:
    """The ids as a Model of the same folder settles them: it would read any other pad id as part of the prompt."""
    size = config.get("vocab_size") or files.vocabulary.size

    def usable(*candidates: object) -> list[int]:
        for candidate in candidates:
            listed = candidate if isinstance(candidate, list) else [candidate]
            if ids := [token for token in listed if type(token) is int and 0 <= token < size]:
                return ids
        return []

    if config:
        named = config.get("eos_token_id")
        eos = usable(files.special_id("eos_token") if named is None else named)
        return eos, next(iter(usable(config.get("pad_token_id"), named)), 0)
    saved = (
        [folder.read_json(name, optional=True) for name in ("generation_config.json", "config.json")] if folder else []
    )
    eos = usable(*(values.get("eos_token_id") for values in saved), files.special_id("eos_token"))
    pads = usable(*(values.get("pad_token_id") for values in saved), files.special_id("pad_token"), eos)
    return eos, next(iter(pads), 0)


def _locate(source: Model | Config | str | os.PathLike[str]) -> tuple[ModelFolder, str | None, dict[str, Any]]:
    """The tokenizer's folder, its file if `source` names one, and the "model" part of the genai config if any."""
    if isinstance(source, Model | Config):
        files = source._files
    elif not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"a Tokenizer needs a Model, a Config, a path or a hub name, not {type(source).__name__}")
    elif _is_bare_tokenizer(path := Path(source)):
        return (ModelFolder(path), None, {}) if path.is_dir() else (ModelFolder(path.parent), path.name, {})
    else:
        files = resolve(source)
    return files.tokenizer_folder, None, files.config["model"]


def _is_bare_tokenizer(path: Path) -> bool:
    """A checkpoint counts too: converting its weights to read its tokenizer would take minutes."""
    if path.is_dir():
        return not (path / "genai_config.json").exists()
    return path.suffix == ".json" and path.exists()
