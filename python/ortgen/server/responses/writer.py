"""A response, and the events that tell of its growth."""

import time
import uuid
from collections.abc import Iterator

from ortgen.server.errors import ApiError
from ortgen.server.json_reply import Json
from ortgen.server.logprobs import chat_logprobs
from ortgen.server.parts import Accepted, Closed, Finished, Grew, Opened, Part, Step
from ortgen.text.vocabulary import Vocabulary

# For each kind of part: the prefix of its item's id, and what the events about its text are called.
_NAMES = {
    "reasoning": ("rs", "reasoning_text"),
    "text": ("msg", "output_text"),
    "call": ("fc", "function_call_arguments"),
}


def response_id_of(item_id: str) -> str:
    """An item's id is PREFIX_RESPONSE_INDEX, so no table of items is needed."""
    return "resp_" + item_id.partition("_")[2].partition("_")[0]


class ResponseWriter:
    """Builds `response` from a reply's steps. `settings` are what it repeats of the request."""

    def __init__(self, settings: Json, model: str, vocabulary: Vocabulary) -> None:
        self._key, self._vocabulary = uuid.uuid4().hex, vocabulary
        self._logprobs: list[Json] = []  # of the open part
        self._events = 0
        self.response: Json = {
            "id": f"resp_{self._key}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": [],
            "usage": None,
            **settings,
        }

    def follow(self, step: Step) -> Iterator[Json]:
        """Takes in a step, and yields its events. `last_event` gives that of the last step."""
        match step:
            case Accepted():
                yield self._event("response.created", response=self.response)
                yield self._event("response.in_progress", response=self.response)
            case Opened(part):
                self._logprobs = []
                yield self._item_event("added", part, self._item(part, "in_progress"))
                if part.kind != "call":
                    yield self._part_event("content_part.added", part, part=self._content(part))
            case Grew(part, text, scored):
                entries = [chat_logprobs(self._vocabulary, token) for token in scored if part.kind == "text"]
                self._logprobs += entries
                yield self._text_event("delta", part, entries, delta=text)
            case Closed(part, is_cut):
                if part.kind == "call":
                    yield self._text_event("done", part, [], name=part.name, arguments=part.text)
                else:
                    yield self._text_event("done", part, self._logprobs, text=part.text)
                    yield self._part_event("content_part.done", part, part=self._content(part))
                self.response["output"].append(item := self._item(part, "incomplete" if is_cut else "completed"))
                yield self._item_event("done", part, item)
            case Finished():
                self._finish(step)

    def last_event(self) -> Json:
        """The event with the whole response."""
        return self._event(f"response.{self.response['status']}", response=self.response)

    def fail(self, error: ApiError) -> list[Json]:
        """The events that end a stream with an error. Clients raise only if they find the nested form."""
        code = "invalid_prompt" if error.status == 400 else "server_error"
        self.response |= {"status": "failed", "error": {"code": code, "message": str(error)}}
        event = self._event("error", code=error.code, message=str(error), param=error.param, **error.for_openai())
        return [event, self.last_event()]

    def _finish(self, end: Finished) -> None:
        completion = end.completion
        if completion.finish_reason == "length":
            self.response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        else:
            self.response |= {"status": "completed", "completed_at": int(time.time())}
        self.response["usage"] = {
            "input_tokens": completion.tokens_in,
            "input_tokens_details": {"cached_tokens": completion.tokens_cached, "cache_write_tokens": 0},
            "output_tokens": completion.tokens_out,
            "output_tokens_details": {"reasoning_tokens": completion.tokens_reasoning},
            "total_tokens": completion.tokens_in + completion.tokens_out,
        }

    def _item_id(self, part: Part) -> str:
        return f"{_NAMES[part.kind][0]}_{self._key}_{part.index}"

    def _item(self, part: Part, status: str) -> Json:
        item: Json = {"id": self._item_id(part), "status": status}
        if part.kind == "call":
            return item | {"type": "function_call", "call_id": part.call_id, "name": part.name, "arguments": part.text}
        item["content"] = [] if status == "in_progress" else [self._content(part)]
        if part.kind == "reasoning":
            return item | {"type": "reasoning", "summary": []}
        return item | {"type": "message", "role": "assistant"}

    def _content(self, part: Part) -> Json:
        content: Json = {"type": _NAMES[part.kind][1], "text": part.text}
        return content | {"annotations": [], "logprobs": list(self._logprobs)} if part.kind == "text" else content

    def _item_event(self, change: str, part: Part, item: Json) -> Json:
        return self._event(f"response.output_item.{change}", output_index=part.index, item=item)

    def _text_event(self, change: str, part: Part, logprobs: list[Json], **fields: object) -> Json:
        scores = {"logprobs": logprobs} if part.kind == "text" else {}
        return self._part_event(f"{_NAMES[part.kind][1]}.{change}", part, **fields, **scores)

    def _part_event(self, kind: str, owner: Part, /, **fields: object) -> Json:
        place = {"item_id": self._item_id(owner), "output_index": owner.index}
        return self._event(
            f"response.{kind}", **place, **({} if owner.kind == "call" else {"content_index": 0}), **fields
        )

    def _event(self, kind: str, /, **fields: object) -> Json:
        self._events += 1
        return {"type": kind, "sequence_number": self._events - 1, **fields}
