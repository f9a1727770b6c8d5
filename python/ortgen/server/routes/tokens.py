"""POST /tokenize, /detokenize and /apply-template. They speak both llama.cpp's form and vLLM's."""

from typing import Any

import pydantic
from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field

from ortgen.server.bodies import Body, Items, TokenCount, read_body
from ortgen.server.completions.chat_body import ChatBody, Message
from ortgen.server.conversation import tokens_of
from ortgen.server.errors import ApiError
from ortgen.server.json_reply import Json, json_reply
from ortgen.server.logprobs import name_and_bytes
from ortgen.server.service import TextService
from ortgen.tasks.text.prompts import make_prompt
from ortgen.text.control_tokens import ControlTokens
from ortgen.text.vocabulary import Vocabulary


class TokenizeBody(ChatBody):
    """A text, or the body of a chat completion."""

    messages: Items[Message] = Field([])
    content: str | None = None
    prompt: str | None = None
    add_special: bool | None = Field(None, validation_alias=AliasChoices("add_special", "add_special_tokens"))
    parse_special: bool = True
    with_pieces: bool = False
    return_token_strs: bool = False

    @pydantic.model_validator(mode="after")
    def _has_one_input(self) -> "TokenizeBody":
        if (self.content is not None) + (self.prompt is not None) + bool(self.messages) != 1:
            raise ValueError("give one of content, prompt and messages")
        return self


class DetokenizeBody(Body):
    """Token ids."""

    model: str = ""
    tokens: Items[TokenCount]


def create_router(service: TextService) -> APIRouter:
    """The routes, answered by the tokenizer of `service`."""
    router = APIRouter()
    vocabulary = service.tokenizer.vocabulary
    control = ControlTokens(vocabulary, markup="")

    def encode(body: TokenizeBody) -> list[int]:
        text = body.content or body.prompt or ""
        # As each of the two servers does by default.
        add_special = body.prompt is not None if body.add_special is None else body.add_special
        if not body.parse_special:
            return control.encode(control.escape(text), add_special)
        return make_prompt(service.tokenizer, text).tokens if add_special else vocabulary.encode([text], False)[0]

    def decode(tokens: list[int]) -> str:
        if (largest := max(tokens, default=0)) >= (size := max(vocabulary.size, service.tokenizer.ids.vocab_size)):
            raise ApiError(400, f"tokens has the id {largest}; the vocabulary has {size}", param="tokens")
        return vocabulary.decode(tokens, skip_special_tokens=False)

    @router.post("/tokenize")
    async def tokenize(request: Request) -> Response:
        body = await read_body(request, TokenizeBody)
        if body.messages:
            tokens = await tokens_of(service, (await service.offload(body.translate, False)).chat)
        else:
            tokens = await service.offload_unbounded(encode, body, len(await request.body()))
        listed = await service.offload(lambda tokens: _list(vocabulary, body, tokens), tokens)
        return await json_reply(listed | {"count": len(tokens), "max_model_len": service.max_tokens})

    @router.post("/detokenize")
    async def detokenize(request: Request) -> Response:
        body = await read_body(request, DetokenizeBody)
        text = await service.offload_unbounded(decode, body.tokens, len(await request.body()))
        return await json_reply({"content": text, "prompt": text})

    @router.post("/apply-template")
    async def apply_template(request: Request) -> Response:
        body = await read_body(request, ChatBody)
        text = await service.offload(lambda body: service.chat.render(body.translate(truncate=False).chat), body)
        return await json_reply({"prompt": text})

    return router


def _list(vocabulary: Vocabulary, body: TokenizeBody, tokens: list[int]) -> Json:
    def with_piece(token: int) -> dict[str, Any]:
        name, data = name_and_bytes(vocabulary, token)
        return {"id": token, "piece": name if name.encode() == bytes(data) else data}

    listed: Json = {"tokens": tokens}
    if body.with_pieces:
        pieces = {token: with_piece(token) for token in set(tokens)}
        listed["tokens"] = [pieces[token] for token in tokens]
    if body.return_token_strs:
        listed["token_strs"] = [vocabulary.backend.id_to_token(token) for token in tokens]
    return listed
