"""`Tokenizer`: text to token ids and back, and chat templates."""

import json
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import check_text, check_texts
from ortgen._errors import ArgumentError, ModelError
from ortgen.api.config import Config, edited_files
from ortgen.api.handle import Handle, ModelHandle, unwrap
from ortgen.api.tensor import Tensor
from ortgen.config.encoder_decoders import is_text_to_text
from ortgen.config.settings import Settings
from ortgen.config.spec_parser import parse_token_ids
from ortgen.config.text_to_text import reads_text
from ortgen.loading.locate import find_tokenizer, has_own_config, resolve
from ortgen.model.loaded import LoadedModel
from ortgen.sources.folder import ModelFolder
from ortgen.text.chat_template import Records
from ortgen.text.tokenizer import LoadedTokenizer, saved_token_ids
from ortgen.text.tokenizer_files import load_tokenizer

TokenizerStream = _core.TokenizerStream

_OPTIONS = ("add_special_tokens", "skip_special_tokens")
_VARIABLES = "chat_template_kwargs"
# transformers tokenizes unless told not to, and only then reads the rest of these.
_TOKENIZING_KEYWORDS = (
    *("tokenize", "return_tensors", "return_dict", "return_assistant_tokens_mask"),
    *("padding", "truncation", "max_length", "tokenizer_kwargs"),
)
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


class Tokenizer(Handle[LoadedTokenizer]):
    """The tokenizer of a Model, a Config, a folder, a tokenizer.json or a hub name. Safe to share between threads."""

    def __init__(self, source: ModelHandle | Config | str | os.PathLike[str]) -> None:
        tokenizer = _load(source)
        tokenizer.core.set_options(add_special_tokens=tokenizer.for_sources)
        super().__init__(tokenizer)

    @property
    def pad_token_id(self) -> int:
        """The id that pads the rows of a batch."""
        return unwrap(self).ids.pad

    @property
    def bos_token_id(self) -> int | None:
        """The id that begins a sequence, as `Model` gives it. A tokenizer with no model may have none."""
        return unwrap(self).bos_token_id

    @property
    def eos_token_ids(self) -> npt.NDArray[np.int32]:
        """The ids that end a sequence."""
        return np.array(unwrap(self).ids.eos, np.int32)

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
        """The token ids of a text. BOS and its kin are added only after `update_options(add_special_tokens=True)`.

        A text-to-text model's tokenizer starts with that option on, since every source needs its end token.
        """
        return unwrap(self).core.encode(check_text(text, "text"))

    def encode_batch(self, texts: Iterable[str]) -> Tensor:
        """The token ids of each text, as an int32 array padded on the right."""
        return Tensor(unwrap(self).core.encode_batch(check_texts(texts, "texts")))

    def decode(self, tokens: npt.ArrayLike) -> str:
        """The text of one row of token ids."""
        return unwrap(self).core.decode(tokens)

    def decode_batch(self, tokens: npt.ArrayLike) -> list[str]:
        """The text of each row of token ids."""
        return unwrap(self).core.decode_batch(tokens)

    def to_token_id(self, token: str) -> int:
        """The id of one token as the vocabulary spells it, or -1 if there is none."""
        return unwrap(self).token_id(token)

    def create_stream(self, *, stop: str | Iterable[str] = (), context: npt.ArrayLike = ()) -> TokenizerStream:
        """A decoder for tokens that arrive one at a time.

        Its text ends before the first of the `stop` strings. `context` is the tokens that the text continues: without
        it, a SentencePiece vocabulary drops the space before the first word.
        """
        return unwrap(self).create_stream(stop, context)

    def update_options(self, **options: Any) -> None:
        """Set options by name. One bad value changes nothing.

        `add_special_tokens` is for encoding (off at first) and `skip_special_tokens` for decoding (on at first).
        `chat_template_kwargs`, a dict or the same as JSON, replaces the variables that every chat template is given.
        """
        variables = _read_variables(options.pop(_VARIABLES, unwrap(self).template_variables))
        for name, value in options.items():
            if name not in _OPTIONS:
                known = f"{', '.join(_OPTIONS)} and {_VARIABLES}"
                raise ArgumentError(f"unknown tokenizer option {name!r}; the options are {known}")
            if str(value).lower() not in _FLAGS:
                raise ArgumentError(f"{name} must be true or false, not {value!r}")
        unwrap(self).core.set_options(**{name: _FLAGS[str(value).lower()] for name, value in options.items()})
        unwrap(self).template_variables = variables

    def apply_chat_template(
        self,
        messages: Records,
        *,
        template_str: str | None = None,
        tools: Records | None = None,
        documents: Records | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | str = False,
        chat_template: str | None = None,
        **variables: Any,
    ) -> str:
        """The prompt for a conversation, as transformers renders it.

        `messages`, `tools` and `documents` are lists of dicts, or the same as JSON. `template_str` or `chat_template`,
        unless empty, replaces the model's template; the latter may also name one of the model's. The prompt ends with
        the start of a reply, unless `add_generation_prompt` is false or `continue_final_message` leaves the last
        message open. Other keywords, such as Qwen's `enable_thinking`, become variables of the template.
        """
        asked = [name for name in _TOKENIZING_KEYWORDS if variables.get(name)]
        if asked and variables.get("tokenize") is not False:
            raise ArgumentError(f"{asked[0]} is not supported: apply_chat_template returns text, to pass to encode")
        if variables.get("sanitize_control_tokens"):
            raise ArgumentError("sanitize_control_tokens is not supported: apply_chat_template returns text")
        if template_str and chat_template:
            raise ArgumentError("give one of template_str and chat_template, not both")
        if chat_template:
            template_str = unwrap(self).files.chat_templates.get(chat_template, chat_template)
        return unwrap(self).apply_chat_template(
            messages,
            template_str=template_str,
            tools=tools,
            documents=documents,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
            **variables,
        )

    def _marker(self, name: str, *spellings: str) -> int:
        """From the config, or else from the vocabulary."""
        for token in (unwrap(self).ids.named.get(name), *map(self.to_token_id, spellings)):
            if isinstance(token, int) and token >= 0:
                return token
        raise ArgumentError(f"{name} is not defined for this model, whose vocabulary has no {spellings[0]}")


def _read_variables(value: object) -> dict[str, Any]:
    try:
        variables = json.loads(value if isinstance(value, str) else json.dumps(value))
    except (TypeError, ValueError, RecursionError):
        variables = None
    if not isinstance(variables, dict):
        raise ArgumentError(f"{_VARIABLES} must be a dict, or the same as JSON, not {value!r:.80}")
    return variables


def _load(source: object) -> LoadedTokenizer:
    if isinstance(source, Handle) and isinstance(model := unwrap(source), LoadedModel):
        return model.load_tokenizer()
    if not isinstance(source, Config | str | os.PathLike):
        raise ArgumentError(f"a Tokenizer needs a Model, a Config, a path or a hub name, not {type(source).__name__}")
    path = None if isinstance(source, Config) else find_tokenizer(source)
    if path and not has_own_config(path):
        folder = ModelFolder(path) if path.is_dir() else None
        files = load_tokenizer(folder) if folder else load_tokenizer(ModelFolder(path.parent), path.name)
        is_for_sources = folder is not None and reads_text(Settings.read(folder, "config.json", optional=True))
        return LoadedTokenizer(files, saved_token_ids(files, folder), for_sources=is_for_sources)
    found = edited_files(source) if isinstance(source, Config) else resolve(path or source)
    files = load_tokenizer(found.tokenizer_folder)
    try:
        ids = parse_token_ids(found.config, files.vocabulary.size)
        return LoadedTokenizer(files, ids, for_sources=is_text_to_text(found.config))
    except ModelError as error:
        raise ModelError(f"cannot load {found.folder}: {error}") from None
