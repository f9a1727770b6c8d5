"""A loaded tokenizer: its files, the ids that its model gives a role, and its options."""

import dataclasses
import warnings
from collections.abc import Iterable
from typing import Any

import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import check_text, check_texts
from ortgen._errors import ArgumentError
from ortgen.config.generation_defaults import GenerationDefaults
from ortgen.config.settings import Settings
from ortgen.config.spec import NO_TOKEN, TokenIds
from ortgen.config.spec_parser import parse_token_ids
from ortgen.sources.folder import ModelFolder
from ortgen.text import chat_template
from ortgen.text.chat_template import Records
from ortgen.text.tokenizer_files import TokenizerFiles


class LoadedTokenizer:
    """Safe to share between threads. One that is `for_sources` is a text-to-text model's."""

    def __init__(self, files: TokenizerFiles, ids: TokenIds, *, for_sources: bool = False) -> None:
        self.files, self.vocabulary, self.ids, self.for_sources = files, files.vocabulary, ids, for_sources
        self.bos_token_id = None if ids.bos == NO_TOKEN else ids.bos
        if files.cleans_up_spaces:
            warnings.warn("ignoring the tokenizer's clean_up_tokenization_spaces: text keeps its spaces", stacklevel=2)
        self.core = _core.Tokenizer(files.vocabulary, max(files.vocabulary.size, ids.vocab_size), ids.pad)
        self.template_variables: dict[str, Any] = {}

    def token_id(self, token: str) -> int:
        """The id of one token as the vocabulary spells it, or -1."""
        found: int | None = self.vocabulary.backend.token_to_id(check_text(token, "token"))
        return -1 if found is None else found

    def lacks_special_tokens(self, prompt: str) -> bool:
        """False for a prompt that begins with its own BOS. A source needs its end token even then."""
        bos = self.files.special_tokens.get("bos_token")
        return self.for_sources or not (bos and prompt.startswith(bos))

    def create_stream(self, stop: str | Iterable[str] = (), context: npt.ArrayLike = ()) -> _core.TokenizerStream:
        """See `Tokenizer.create_stream`."""
        return self.core.create_stream(check_texts([stop] if isinstance(stop, str) else stop, "stop"), context)

    def chat_template(self, *, with_tools: bool = False) -> str | None:
        """The source of the model's own template, if it has one."""
        return self.files.chat_templates.get(self._template_name(with_tools))

    def replace_chat_template(self, source: str) -> None:
        """Use this template in place of all the model's own."""
        self.files = dataclasses.replace(self.files, chat_templates={"default": source}, template_files={})

    def apply_chat_template(
        self,
        messages: Records,
        *,
        template_str: str | None = None,
        tools: Records | None = None,
        documents: Records | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | str = False,
        **variables: Any,
    ) -> str:
        """See `Tokenizer.apply_chat_template`."""
        if continue_final_message and add_generation_prompt:
            raise ArgumentError(
                "continue_final_message leaves the last message open, so add_generation_prompt cannot start another"
            )
        tool_list = chat_template.read_records(tools, "tools") if tools else None
        given = {
            "messages": chat_template.read_messages(messages),
            "tools": tool_list,
            "documents": None if documents is None else chat_template.read_records(documents, "documents"),
            "add_generation_prompt": not continue_final_message
            if add_generation_prompt is None
            else add_generation_prompt,
        }
        source = template_str or self.chat_template(with_tools=bool(tool_list))
        if source is None:
            raise ArgumentError("this model has no chat template: pass template_str=, or prompt it with plain text")
        file = None if template_str else self.files.template_files.get(self._template_name(bool(tool_list)))
        variables = self.files.special_tokens | self.template_variables | given | variables
        if not continue_final_message:
            return chat_template.render(source, variables, file)
        field = continue_final_message if isinstance(continue_final_message, str) else "content"
        return chat_template.render_open(source, variables, field, file)

    def _template_name(self, with_tools: bool) -> str:
        return "tool_use" if with_tools and "tool_use" in self.files.chat_templates else "default"


def saved_token_ids(files: TokenizerFiles, folder: ModelFolder | None) -> TokenIds:
    """For a tokenizer with no model: the ids that a model made of `folder` would have, or else its own."""
    if folder and folder.matching("config.json", "generation_config.json", "*.onnx", "onnx/*.onnx"):
        config = Settings.read(folder, "config.json", optional=True)
        config = config.section("text_config").with_defaults(config.values)
        size = config.count("vocab_size", files.vocabulary.size)
        ids = GenerationDefaults(folder, config, folder).token_ids(size)
        return parse_token_ids({"model": {"eos_token_id": [], **ids}}, size)
    bos, eos, pad = (files.special_id(f"{role}_token") for role in ("bos", "eos", "pad"))
    return TokenIds(
        bos=NO_TOKEN if bos is None else bos, pad=(eos or 0) if pad is None else pad, eos=() if eos is None else (eos,)
    )
