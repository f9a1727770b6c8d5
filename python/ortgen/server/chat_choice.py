"""Generating one choice of a chat completion.

A reply with tool calls is a chain of generations, each continuing the text so far: free text up to `<tool_call>`,
then the name from a list, then the arguments under that tool's schema. Nothing has to be parsed afterwards, and the
prefix cache makes each link cheap.
"""

import asyncio
import json
import uuid
from collections.abc import AsyncGenerator, Sequence

from ortgen._errors import ArgumentError
from ortgen.server.chat_body import ChatBody, Function
from ortgen.server.chat_prompt import CALL_END, CALL_START
from ortgen.server.errors import ApiError
from ortgen.server.logprobs import chat_logprobs
from ortgen.server.replies import Choice, Json, Usage
from ortgen.server.service import TextService
from ortgen.tasks.text.job import Job, Update
from ortgen.tasks.text.prompts import Prompt, chat_prompt

_NEXT_CALL_TOKENS = 12  # enough to spell CALL_START, if another call follows


class ChatChoice:
    """One reply to the rendered `text`, whose tokens are `prompt`."""

    def __init__(
        self, service: TextService, body: ChatBody, text: str, prompt: Prompt, index: int, usage: Usage
    ) -> None:
        self._service = service
        self._body = body
        self._index = index
        self._usage = usage
        self._functions = {function.name: function for function in body.callable_functions()}
        self._text = text  # and the reply so far
        self._prompt = prompt
        self._tokens_left = body.token_limit() or service.max_tokens
        self._started = False  # the engine has accepted a job
        self._opened = False  # the role has been sent
        self._cut_short = False
        self._stop_index: int | None = None  # of the latest generation

    async def chunks(self) -> Choice:
        """The reply, as the chunks of a stream."""
        calling = self._body.tool_choice not in ("auto", "none")
        if not calling:
            async for chunk in self._write_text():
                yield chunk
            calling = self._stop_index == len(self._body.stop)
        calls = 0
        while calling:
            async for chunk in self._write_call(calls):
                yield chunk
            calls += 1
            calling = await self._wants_another_call()
        reason = "length" if self._cut_short else "tool_calls" if calls else "stop"
        yield _chunk({}, finish_reason=reason)

    async def _write_text(self) -> Choice:
        stop = [*self._body.stop, CALL_START] if self._functions else self._body.stop
        vocabulary, end_tokens = self._service.tokenizer.vocabulary, self._service.model.spec.tokens.eos
        guidance, alternatives = self._text_guidance(), self._body.alternatives()
        async for update in self._continue(stop, guidance, prompt=self._prompt, top_logprobs=alternatives):
            delta = self._opening() | {"content": update.text}
            if update.logprobs and update.logprobs.token not in end_tokens:
                yield _chunk(delta, logprobs={"content": [chat_logprobs(vocabulary, update.logprobs)]})
            elif update.text or "role" in delta:
                yield _chunk(delta)

    def _opening(self) -> Json:
        """The role, once. It goes out as soon as the engine accepts the job, so that keep-alives can follow."""
        opening = {} if self._opened else {"role": "assistant"}
        self._opened = True
        return opening

    def _text_guidance(self) -> tuple[str, str] | None:
        """The request's constraint, widened to let a tool call begin instead."""
        guidance = self._body.guidance()
        if guidance is None or not self._functions:
            return guidance
        if guidance[0] != "json_schema":
            raise ApiError(400, f'{guidance[0]} cannot be combined with tools unless tool_choice is "none"')
        token = self._service.tokenizer.token_id(CALL_START)
        call = json.dumps(CALL_START) if token < 0 else f"<[{token}]>"
        return "lark_grammar", f"start: {call} | reply\nreply: %json {guidance[1]}"

    async def _write_call(self, number: int) -> Choice:
        self._text += f'{CALL_START}\n{{"name": "'
        name_start = len(self._text)
        if len(self._functions) == 1:
            self._text += f'{next(iter(self._functions))}"'
        else:
            # The comma is generated too, since a vocabulary usually has `",` as one token.
            names = "|".join(name.replace(".", r"\.") for name in self._functions)
            async for _ in self._continue([","], ("regex", f'({names})",')):
                if opening := self._opening():
                    yield _chunk(opening)
            if self._cut_short:
                return
        function = self._functions[self._text[name_start:].removesuffix('"')]
        self._text += ', "arguments":'
        async for chunk in self._write_arguments(number, function):
            yield chunk
        self._text += f"}}\n{CALL_END}"

    async def _write_arguments(self, number: int, function: Function) -> Choice:
        announcement: Json | None = {
            "index": number,
            "id": f"call_{uuid.uuid4().hex[:24]}",
            "type": "function",
            "function": {"name": function.name, "arguments": ""},
        }
        async for update in self._continue([], _arguments_guidance(function)):
            if announcement:
                yield _chunk(self._opening() | {"tool_calls": [announcement]})
                announcement = None
            if update.text:
                yield _chunk({"tool_calls": [{"index": number, "function": {"arguments": update.text}}]})

    async def _wants_another_call(self) -> bool:
        if self._cut_short or not self._body.parallel_tool_calls or not isinstance(self._body.tool_choice, str):
            return False
        between = "".join([update.text async for update in self._continue([CALL_START], at_most=_NEXT_CALL_TOKENS)])
        self._cut_short = False  # the calls so far are whole
        return self._stop_index is not None and not between.strip()

    async def _continue(
        self,
        stop: Sequence[str],
        guidance: tuple[str, str] | None = None,
        *,
        prompt: Prompt | None = None,
        top_logprobs: int | None = None,
        at_most: int = 2**31,
    ) -> AsyncGenerator[Update, None]:
        """Generate from the text so far, and add to it. `prompt` is its tokens, if they are known."""
        prompt = prompt or await asyncio.to_thread(chat_prompt, self._service.tokenizer, self._text)
        self._stop_index = None
        if self._started and (self._tokens_left == 0 or len(prompt.tokens) >= self._service.max_tokens):
            self._cut_short = True
            return
        search = self._body.search(min(at_most, self._tokens_left), self._index)
        if self._started or self._body.tool_choice not in ("auto", "none"):
            search["min_new_tokens"] = 0  # min_tokens is about the text
        job = Job(prompt, search, stop, guidance, top_logprobs)
        async for update in self._service.generate(await self._service.prepare(job), admitted=self._started):
            self._started = True
            if update.completion:
                self._text += update.completion.text
                self._usage.add(update.completion)
                self._tokens_left -= update.completion.tokens_out
                self._cut_short = update.completion.finish_reason == "length"
                self._stop_index = update.stop_index
            yield update


def _arguments_guidance(function: Function) -> tuple[str, str]:
    """The constraint on a call's arguments. Unless the schema allows them, a model may not invent further ones."""
    schema = {"type": "object"} | function.parameters
    if "properties" in schema or not function.parameters:
        schema.setdefault("additionalProperties", False)
    return "json_schema", json.dumps(schema)


async def check_tools(service: TextService, body: ChatBody) -> None:
    """Refuse a schema that cannot be enforced now, not when the model first calls that tool."""
    for function in body.callable_functions():
        try:
            await service.prepare(Job(Prompt([0]), {}, guidance=_arguments_guidance(function)))
        except ArgumentError as error:
            raise ApiError(400, f"the parameters of {function.name}: {error}", param="tools") from None


def _chunk(delta: Json, *, logprobs: Json | None = None, finish_reason: str | None = None) -> Json:
    return {"delta": delta, "logprobs": logprobs, "finish_reason": finish_reason}
