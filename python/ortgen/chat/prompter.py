"""Preparing a request: its text, its tokens, its grammar and the parser of its reply."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ortgen._arguments import check_text
from ortgen.chat import rendering
from ortgen.chat.effort import plan_effort
from ortgen.chat.formats import HERMES, REASONING_FORMATS, TOOL_FORMATS
from ortgen.chat.messages import read_conversation
from ortgen.chat.parser import ReplyParser
from ortgen.chat.pictures import count_images, lift_images, split_at_images
from ortgen.chat.prompt_limit import PromptLimit
from ortgen.chat.reply_grammar import Compile, ReplyGrammars
from ortgen.chat.request import ChatError, ChatRequest, Guidance, Message
from ortgen.chat.shape import ReplyShape, SpecialTokens
from ortgen.chat.template import ChatTemplate
from ortgen.chat.tools import Tool, read_tools
from ortgen.chat.truncation import drop_oldest
from ortgen.media.image_prompts import ImageWriter, PromptImages
from ortgen.media.images import NO_IMAGES, Picture
from ortgen.text.control_tokens import ControlTokens, unescape
from ortgen.text.tokenizer import LoadedTokenizer

_RESERVED_VARIABLES = {"self", "tokenizer", "messages", "tools", "template_str"}
_REPLY_TAGS = " ".join([*(form.markup() for form in TOOL_FORMATS), *(f.start + f.end for f in REASONING_FORMATS)])


@dataclass(frozen=True)
class ChatPrompt:
    """A request, ready for any number of replies."""

    tokens: list[int]
    guidance: Guidance | None
    """For the whole reply: its reasoning, its answer and its calls."""
    new_parser: Callable[[Sequence[str]], ReplyParser] | None
    """Takes the stop strings. None if the reply can only be text."""
    dropped: int = 0
    """How many messages `truncate` left out."""
    has_template: bool = True
    """False if the reply goes on from the prompt's last words."""
    images: PromptImages | None = None


@dataclass(frozen=True)
class _Conversation:
    """A request that has been checked, with its texts escaped."""

    template: ChatTemplate
    messages: list[Message]
    listed: list[dict[str, Any]]
    callable: list[Tool]
    variables: dict[str, Any]
    budget: int | None
    continues: bool
    pictures: Sequence[Picture]

    def open_thought(self) -> str | None:
        """The unfinished thought that the reply is to go on with, if the last message holds nothing else."""
        form, last = self.template.reasoning, self.messages[-1]
        if not self.continues or form is None or len(self.messages) == 1:
            return None
        text: str = last["content"].lstrip()
        if text.startswith(form.start) and form.end not in text:
            return text.removeprefix(form.start)
        return None if text else last.get("reasoning_content") or None

    def render(self, messages: list[Message]) -> str:
        form, thought = self.template.reasoning, self.open_thought()
        if form and thought is not None:
            text = rendering.render(self.template, messages[:-1], self.listed, self.variables)
            is_open = text.rstrip().endswith(form.start)
            return text + thought.lstrip("\n") if is_open else text + form.start + thought
        variables = {"continue_final_message": self.continues} | self.variables
        return rendering.render(self.template, messages, self.listed, variables)


class Prompter:
    """Prepares the requests for one model. Safe to share between threads.

    With `parse_special`, a special token that a message spells is that token. Only some models take `images`.
    """

    def __init__(
        self,
        tokenizer: LoadedTokenizer,
        limit: PromptLimit,
        compile_grammar: Compile,
        *,
        parse_special: bool = False,
        images: ImageWriter | None = None,
    ) -> None:
        self._tokenizer, self.limit, self._parse_special = tokenizer, limit, parse_special
        self._grammars, self._images = ReplyGrammars(compile_grammar), images
        marker = images.form.marker if images else None
        self._templates = [ChatTemplate(tokenizer, with_tools=tools, image_marker=marker) for tools in (False, True)]

    @property
    def reasons(self) -> bool:
        """Whether a reply may have a thought."""
        return any(template.reasoning for template in self._templates)

    def render(self, request: ChatRequest) -> str:
        """The text that the reply continues, with no turn dropped."""
        conversation = self._read(request)
        text = conversation.render(conversation.messages)
        if self._images and conversation.pictures:
            text = self._images.join(*split_at_images(text, conversation.pictures, self._images.form))
        return unescape(text)

    def encode(self, request: ChatRequest) -> list[int]:
        """The tokens of that text, however many."""
        return self.encode_with_images(request)[0]

    def encode_with_images(self, request: ChatRequest) -> tuple[list[int], PromptImages | None]:
        """The same, and where its images are."""
        conversation = self._read(request)
        return self._encode(conversation, conversation.render(conversation.messages))

    def count(self, request: ChatRequest) -> int:
        """Their number."""
        return len(self.encode(request))

    def prepare(self, request: ChatRequest) -> ChatPrompt:
        """Raises ChatError for a fault in the request, and PromptTooLong if no reply has room."""
        conversation = self._read(request)
        messages, limit = conversation.messages, self.limit

        def fits(kept: list[Message], room: int) -> bool:
            text = conversation.render(kept)
            return not self._is_far_over(text, room) and len(self._encode(conversation, text)[0]) <= room

        if request.truncate:
            room = limit.room(request.max_new_tokens)
            messages = drop_oldest(messages, lambda kept: fits(kept, room), stride=max(1, room))
        text = conversation.render(messages)
        if self._is_far_over(text, limit.most_counted):
            raise limit.refusal()
        tokens, images = self._encode(conversation, text)
        limit.check(len(tokens))
        shape, guidance = self._grammars.settle(self._shape(request, conversation, text))
        new_parser = functools.partial(ReplyParser, shape) if shape.tools or shape.reasoning else None
        starts_afresh = conversation.template.source is not None and not conversation.continues
        return ChatPrompt(
            tokens, guidance, new_parser, len(conversation.messages) - len(messages), starts_afresh, images
        )

    @functools.cached_property
    def _special(self) -> SpecialTokens:
        return SpecialTokens(self._tokenizer.vocabulary)

    @functools.cached_property
    def _control(self) -> ControlTokens:
        sources = [template.source or "" for template in self._templates]
        placeholder = self._images.form.placeholder if self._images else ""
        return ControlTokens(self._tokenizer.vocabulary, " ".join([*sources, _REPLY_TAGS, placeholder]))

    @functools.cached_property
    def _own_tags(self) -> str:
        """The tags that a reply's text may hold as the tokens that they are, so that an echo of it may too."""
        return " ".join(piece for piece in self._special.split(_REPLY_TAGS) if isinstance(piece, str))

    def _read(self, request: ChatRequest) -> _Conversation:
        if not isinstance(request.template_arguments, Mapping):
            raise ChatError("template_arguments must be a dict", "template_arguments")
        if reserved := _RESERVED_VARIABLES & request.template_arguments.keys():
            raise ChatError(f"a template argument cannot set {min(reserved)}", "template_arguments")
        given, pictures = request.messages, list[Picture]()
        if count_images(given):
            if not self._images:
                raise ChatError(NO_IMAGES, "messages")
            given, pictures = lift_images(given)
        messages, (listed, callable_tools) = read_conversation(given), read_tools(request)
        if request.continue_final_message and (messages[-1]["role"] != "assistant" or "tool_calls" in messages[-1]):
            problem = "continue_final_message needs a last message that is the assistant's, and has no tool calls"
            raise ChatError(problem, "continue_final_message")
        template = self._templates[bool(listed)]
        variables, budget = plan_effort(template, request)
        try:
            messages = [self._escape(m, self._own_tags if m["role"] == "assistant" else "") for m in messages]
            functions = self._escape([tool.listing() for tool in listed])
            variables |= self._escape(dict(request.template_arguments))
        except RecursionError:
            raise ChatError("the messages or the tools are nested too deeply") from None
        continues = bool(request.continue_final_message)
        return _Conversation(template, messages, functions, callable_tools, variables, budget, continues, pictures)

    def _escape(self, value: Any, allowed: str = "") -> Any:
        return value if self._parse_special else self._control.escape(value, allowed)

    def _is_far_over(self, text: str, limit: int) -> bool:
        return self._tokenizer.vocabulary.is_far_over(unescape(check_text(text, "the prompt")), limit)

    def _encode(self, conversation: _Conversation, text: str) -> tuple[list[int], PromptImages | None]:
        if not (self._images and conversation.pictures):
            return self._encode_text(conversation, text), None
        texts, shown = split_at_images(text, conversation.pictures, self._images.form)
        return self._images.encode(texts, shown, functools.partial(self._encode_text, conversation))

    def _encode_text(self, conversation: _Conversation, text: str) -> list[int]:
        """A template writes its own BOS."""
        add_special_tokens = conversation.template.source is None and self._tokenizer.lacks_special_tokens(text)
        if self._parse_special:
            return self._tokenizer.vocabulary.encode([check_text(text, "the prompt")], add_special_tokens)[0]
        return self._control.encode(check_text(text, "the prompt"), add_special_tokens)

    def _shape(self, request: ChatRequest, conversation: _Conversation, text: str) -> ReplyShape:
        template, tools = conversation.template, conversation.callable
        reasoning, end = template.reasoning, text.rstrip()
        if conversation.continues:
            is_thinking = conversation.open_thought() is not None
            may_think = is_thinking
        else:
            is_thinking = reasoning is not None and end.endswith(reasoning.start)
            may_think = reasoning is not None and (bool(reasoning.answer_start) or not end.endswith(reasoning.end))
        shape = ReplyShape(self._special, reasoning if may_think else None, is_thinking, conversation.continues)
        shape = dataclasses.replace(shape, budget=conversation.budget, guidance=request.guidance)
        if not tools:
            return shape
        parallel = bool(request.parallel_tool_calls) and isinstance(request.tool_choice, str)
        form, must_call = template.tool_format or HERMES, request.tool_choice != "auto"
        return dataclasses.replace(shape, form=form, tools=tools, must_call=must_call, parallel=parallel)
