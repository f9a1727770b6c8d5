"""Telling a conversation from text and token ids, and turning those into a prompt."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import check_text
from ortgen._errors import ArgumentError
from ortgen.chat.request import Messages
from ortgen.media.image_prompts import PromptImages
from ortgen.text.tokenizer import LoadedTokenizer

Tokens = Sequence[int] | npt.NDArray[np.integer[Any]]

CHAT_OPTIONS = (
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning_effort",
    "reasoning_budget",
    "template_arguments",
    "continue_final_message",
    "truncate",
)
"""The fields of a ChatRequest that are keywords of `Pipeline.stream`."""


@dataclass(frozen=True)
class Prompt:
    """The tokens to generate from."""

    tokens: list[int]
    is_chat: bool = False  # the reply is a text of its own, not the rest of the prompt's sentence
    conditioning: _core.Conditioning | None = None  # what the model reads besides the tokens
    images: PromptImages | None = None  # which become its conditioning when its job is prepared


def as_messages(
    prompt: str | Messages | Tokens, system: str | None = None, chat_options: Collection[str] = ()
) -> Messages | None:
    """The conversation, or None for text or token ids that are to be continued as they are."""
    needs_chat = "system" if system is not None else next(iter(chat_options), None)
    if isinstance(prompt, str) and not needs_chat:
        return None
    items = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else _items(prompt)
    if not all(isinstance(item, int | np.integer) for item in items):
        return items if system is None else [{"role": "system", "content": check_text(system, "system")}, *items]
    if needs_chat:
        raise ArgumentError(f"{needs_chat} needs text or messages; it cannot be added to token ids")
    return None


def make_prompt(tokenizer: LoadedTokenizer, prompt: str | Messages | Tokens) -> Prompt:
    """For what is not a conversation. Text gets the BOS that the tokenizer adds, unless it already begins with one."""
    if not isinstance(prompt, str):
        return Prompt([int(item) for item in _items(prompt)])
    add_special_tokens = tokenizer.lacks_special_tokens(prompt)
    return Prompt(tokenizer.vocabulary.encode([check_text(prompt, "the prompt")], add_special_tokens)[0])


def _items(prompt: object) -> list[Any]:
    if not isinstance(prompt, Sequence | np.ndarray) or isinstance(prompt, bytes):
        raise ArgumentError(f"a prompt is a str, a list of messages or a list of token ids, not {prompt!r:.80}")
    return list(np.atleast_1d(prompt).tolist() if isinstance(prompt, np.ndarray) else prompt)
