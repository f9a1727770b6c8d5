"""POST /v1/responses, and the routes beneath it."""

import contextlib
import json
from collections.abc import AsyncGenerator

from fastapi import APIRouter, Request, Response

from ortgen.server import limits, sse
from ortgen.server.bodies import read_body
from ortgen.server.conversation import prepare_replies, tokens_of
from ortgen.server.errors import ApiError
from ortgen.server.json_reply import Json, json_reply, to_json
from ortgen.server.parts import Step, in_parts
from ortgen.server.responses.body import ResponseBody
from ortgen.server.responses.items import Item, to_messages
from ortgen.server.responses.store import ResponseStore, Stored
from ortgen.server.responses.writer import ResponseWriter, response_id_of
from ortgen.server.service import TextService


def create_router(service: TextService, store: ResponseStore) -> APIRouter:
    """The routes, answered by `service`."""
    router = APIRouter()

    @router.post("/v1/responses")
    async def create_response(request: Request) -> Response:
        body = await read_body(request, ResponseBody)
        messages = await _conversation(service, store, body)
        replies = await prepare_replies(service, body.translate(messages, service.truncates))
        writer = ResponseWriter(body.echo(service.truncates), replies.model, service.tokenizer.vocabulary)

        async def follow(steps: AsyncGenerator[Step, None]) -> AsyncGenerator[Json, None]:
            async with contextlib.aclosing(steps):
                async for step in steps:
                    for event in writer.follow(step):
                        yield event
            if body.store:  # before the client can know that it is complete
                await _keep(store, writer.response, messages, body.continue_final_message)
            yield writer.last_event()

        events = follow(in_parts(replies.choices[0]))
        if body.stream:
            return sse.EventStream(
                _stream(events), lambda error: "".join(sse.event(event, event["type"]) for event in writer.fail(error))
            )
        async for _ in events:
            pass
        return await json_reply(writer.response)

    @router.post("/v1/responses/input_tokens")
    async def count_tokens(request: Request) -> Response:
        body = await read_body(request, ResponseBody)
        messages = await _conversation(service, store, body)
        tokens = await tokens_of(service, body.translate(messages, truncate=False).chat)
        return await json_reply({"object": "response.input_tokens", "input_tokens": len(tokens)})

    @router.get("/v1/responses/{response_id}")
    async def get_response(response_id: str, request: Request) -> Response:
        if request.query_params.get("stream") == "true":
            raise ApiError(400, "a stored response cannot be streamed again", param="stream")
        return Response(store.get(response_id).response, media_type="application/json")

    @router.delete("/v1/responses/{response_id}")
    async def delete_response(response_id: str) -> Response:
        store.remove(response_id)
        return await json_reply({"id": response_id, "object": "response", "deleted": True})

    return router


async def _stream(events: AsyncGenerator[Json, None]) -> AsyncGenerator[str, None]:
    async with contextlib.aclosing(events):
        async for event in events:
            is_small = "delta" in event
            yield sse.event(event, event["type"]) if is_small else await sse.large_event(event, event["type"])


async def _conversation(service: TextService, store: ResponseStore, body: ResponseBody) -> list[Json]:
    """The messages of the previous response and then those of the input. Instructions are not inherited."""
    previous = body.previous_response_id
    history = store.get(previous, "previous_response_id").messages if previous else b"[]"
    named = {response_id_of(item.id) for item in body.input if item.type == "item_reference"}
    sources = [store.get(response_id, "input").response for response_id in named]
    most = limits.MAX_BODY_BYTES_WITH_IMAGES if service.model.images else limits.MAX_RECALLED_BYTES

    def read(items: list[Item]) -> list[Json]:
        known = {item["id"]: item for source in sources for item in json.loads(source)["output"]}
        size, whole = len(history), []
        for item in items:
            if item.type == "item_reference":
                if item.id not in known:
                    raise ApiError(400, f"no item has the id {item.id:.80}", param="input")
                item = Item.model_validate(known[item.id])
                size += len(item.model_dump_json())
            whole.append(item)
            if size > most:
                problem = f"the stored part of the conversation is over the limit of {most} bytes"
                raise ApiError(400, f"{problem}: send its last turns as input", code="context_length_exceeded")
        return [*json.loads(history), *to_messages(whole)]

    if not (messages := await service.offload(read, body.input)):
        raise ApiError(400, "input is required", param="input")
    return messages


async def _keep(store: ResponseStore, response: Json, messages: list[Json], is_continued: bool) -> None:
    """Store a finished response. Its "store" then says whether there was room."""
    replies = to_messages(map(Item.model_validate, response["output"])) or [{"role": "assistant", "content": ""}]
    if is_continued:
        *messages, begun = messages
        replies[0] = begun | replies[0] | {"content": begun["content"] + replies[0]["content"]}
    history = json.dumps([*messages, *replies], ensure_ascii=False).encode()
    response["store"] = store.add(response["id"], Stored(await to_json(response), history))
