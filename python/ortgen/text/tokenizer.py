"""A loaded tokenizer: its files, the ids that its model gives a role, and its options."""

from collections.abc import Iterable
from typing import Any

import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import check_text, check_texts
from ortgen._errors import ArgumentError
from ortgen.config.spec import TokenIds
from ortgen.sources.folder import ModelFolder
from ortgen.text import chat_template
from ortgen.text.chat_template import Records
from ortgen.text.tokenizer_files import TokenizerFiles


class LoadedTokenizer:
    """Safe to share between threads."""

    def __init__(self, files: TokenizerFiles, ids: TokenIds) -> None:
        self.files, self.vocabulary, self.ids = files, files.vocabulary, ids
        self.bos_token_id = ids.named.get("bos_token_id", files.special_id("bos_token"))
        self.core = _core.Tokenizer(files.vocabulary, max(files.vocabulary.size, ids.vocab_size), ids.pad)
        self.template_variables: dict[str, Any] = {}

    def token_id(self, token: str) -> int:
        """The id of one token as the vocabulary spells it, or -1."""
        found: int | None = self.vocabulary.backend.token_to_id(check_text(token, "token"))
        return -1 if found is None else found

    def create_stream(self, stop: str | Iterable[str] = (), context: npt.ArrayLike = ()) -> _core.TokenizerStream:
        """See `Tokenizer.create_stream`."""
        return self.core.create_stream(check_texts([stop] if isinstance(stop, str) else stop, "stop"), context)

    def chat_template(self, *, with_tools: bool = False) -> str | None:
        """The source of the model's own template, if it has one."""
        return self.files.chat_templates.get(self._template_name(with_tools))

    def apply_chat_template(
        self,
        messages: Records,
        *,
        template_str: str | None = None,
        tools: Records | None = None,
        add_generation_prompt: bool = True,
        **variables: Any,
    ) -> str:
        """See `Tokenizer.apply_chat_template`."""
        tool_list = chat_template.read_records(tools, "tools") if tools else None
        given = {
            "messages": chat_template.read_messages(messages),
            "tools": tool_list,
            "documents": None,
            "add_generation_prompt": add_generation_prompt,
        }
        source = template_str or self.chat_template(with_tools=bool(tool_list))
        if source is None:
            raise ArgumentError("this model has no chat template: pass template_str=, or prompt it with plain text")
        file = None if template_str else self.files.template_files[self._template_name(bool(tool_list))]
        known = self.files.special_tokens | self.template_variables
        return chat_template.render(source, known | given | variables, file)

    def _template_name(self, with_tools: bool) -> str:
        return "tool_use" if with_tools and "tool_use" in self.files.chat_templates else "default"


def saved_token_ids(files: TokenizerFiles, folder: ModelFolder | None) -> TokenIds:
    """For a tokenizer with no model: the ids in the Hugging Face configs of `folder`, or else its own."""
    configs = [folder.read_json(name, optional=True) for name in ("generation_config.json", "config.json") if folder]

    def usable(role: str) -> list[int]:
        for candidate in (*(config.get(f"{role}_id") for config in configs), files.special_id(role)):
            listed = candidate if isinstance(candidate, list) else [candidate]
            if ids := [token for token in listed if type(token) is int and 0 <= token < files.vocabulary.size]:
                return ids
        return []

    eos = usable("eos_token")
    return TokenIds(pad=next(iter(usable("pad_token") + eos), 0), eos=tuple(eos))
