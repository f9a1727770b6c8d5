"""Turning text, token ids or a conversation into a prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen._arguments import check_text
from ortgen._errors import ArgumentError
from ortgen.text.chat_template import read_messages
from ortgen.text.tokenizer import LoadedTokenizer

Messages = Sequence[Mapping[str, Any]]
Tokens = Sequence[int] | npt.NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Prompt:
    """The tokens to generate from."""

    tokens: list[int]
    is_chat: bool = False  # the reply is a text of its own, not the rest of the prompt's sentence


def make_prompt(tokenizer: LoadedTokenizer, prompt: str | Messages | Tokens, system: str | None = None) -> Prompt:
    """Text and token ids are continued as they are; messages, or text with `system`, go through the chat template."""
    if isinstance(prompt, str) and system is None:
        return text_prompt(tokenizer, prompt)
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, Sequence | np.ndarray) or isinstance(prompt, bytes):
        raise ArgumentError(f"a prompt is a str, a list of messages or a list of token ids, not {prompt!r:.80}")
    items: list[Any] = np.atleast_1d(prompt).tolist() if isinstance(prompt, np.ndarray) else list(prompt)
    if all(isinstance(item, int | np.integer) for item in items):
        if system is not None:
            raise ArgumentError("system needs text or messages; it cannot be added to token ids")
        return Prompt([int(item) for item in items])
    if system is not None:
        items.insert(0, {"role": "system", "content": check_text(system, "system")})
    return chat_prompt(tokenizer, render_chat(tokenizer, items))


def text_prompt(tokenizer: LoadedTokenizer, text: str) -> Prompt:
    """Plain text, with the BOS that the tokenizer adds, unless the text already begins with one."""
    bos = tokenizer.files.special_tokens.get("bos_token")
    add_special_tokens = not (bos and text.startswith(bos))
    return Prompt(tokenizer.vocabulary.encode([check_text(text, "the prompt")], add_special_tokens)[0])


def render_chat(tokenizer: LoadedTokenizer, messages: Messages, **variables: Any) -> str:
    """The text of a conversation. Without a template, that is the contents with a newline between them."""
    plain = [_with_text_content(message, index) for index, message in enumerate(read_messages(messages))]
    if tokenizer.chat_template() is None:
        return "\n".join(message["content"] for message in plain)
    return tokenizer.apply_chat_template(plain, **variables)


def chat_prompt(tokenizer: LoadedTokenizer, text: str) -> Prompt:
    """The prompt for what `render_chat` gave. A template writes its own BOS."""
    if tokenizer.chat_template() is None:
        return text_prompt(tokenizer, text)
    return Prompt(tokenizer.vocabulary.encode([check_text(text, "the prompt")], False)[0], is_chat=True)


def _with_text_content(message: dict[str, Any], index: int) -> dict[str, Any]:
    """Content may come as a list of parts, which a text model's template would print as Python."""
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"text": "" if content is None else content}]
    for part in parts:
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            raise ArgumentError(f"the content of message {index} must be text, not {content!r:.80}")
    return message | {"content": "\n".join(part["text"] for part in parts)}
