"""Reading request bodies, and the types that they are made of."""

import asyncio
import json
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self, TypeVar

import pydantic
import pydantic_core
from fastapi import Request
from pydantic import BeforeValidator, Field

from ortgen.media.images import is_data_url
from ortgen.server import limits
from ortgen.server.errors import ApiError
from ortgen.sources.files import decode_text


class Body(pydantic.BaseModel):
    """An unknown field is refused rather than ignored, and null means absent."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise ValueError("Input should be a JSON object")
        return {name: value for name, value in fields.items() if value is not None}


class Echoed(Body):
    """Clients send a reply back as they got it, with whatever fields their library added."""

    model_config = pydantic.ConfigDict(extra="ignore")


class Variant(Body):
    """An object whose "type" says which of its fields it needs. A union of models would make its errors obscure."""

    type: str
    NEEDS: ClassVar[dict[str, list[str]]]

    @pydantic.model_validator(mode="after")
    def _has_its_fields(self) -> Self:
        for name in self.NEEDS.get(self.type, []):
            if name not in self.model_fields_set:
                raise ValueError(f"the type {self.type} needs {type(self).model_fields[name].alias or name}")
        return self


class ImagePart(NamedTuple):
    """An image among a message's texts."""

    url: str  # a data URL


BodyType = TypeVar("BodyType", bound=Body)
_Item = TypeVar("_Item")
Items = Annotated[list[_Item], Field(fail_fast=True)]
"""A list that is given up at its first bad item. Describing each of a million would hold up the event loop."""
Unused = Any
"""A field of an official client that makes no difference to the answer here, such as one about billing."""


def refuse(reason: str) -> BeforeValidator:
    """For a field that cannot be honoured, where ignoring it would change the answer. It may be false or empty."""

    def check(value: Any) -> Any:
        if value not in (False, "", []):
            raise ValueError(reason)
        return value

    return BeforeValidator(check)


async def read_body(request: Request, kind: type[BodyType]) -> BodyType:
    """Parse the body as JSON whatever its content type, since `curl -d` calls it a form. No body is `{}`."""
    data = await request.body()
    return _parse(data, kind) if len(data) <= limits.QUICK_BYTES else await asyncio.to_thread(_parse, data, kind)


def _parse(data: bytes, kind: type[BodyType]) -> BodyType:
    too_large = ApiError(413, f"apart from its images, the request body is over {limits.MAX_BODY_BYTES} bytes")
    if data.count(b",") > limits.MAX_BODY_BYTES // 2:  # It has more values than would fit, and parsing them is slow.
        raise too_large
    text, image_sizes = decode_text(data, "the request body"), list[int]()
    try:
        fields = pydantic_core.from_json(text.strip() or "{}", allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, f"the request body is not valid JSON: {error}") from None
    try:
        body = kind.model_validate(fields, context=image_sizes)
    except pydantic.ValidationError as error:
        # Of a union's complaints, the deepest is about the form that the client meant.
        raise _describe(max(error.errors(include_url=False), key=lambda details: len(details["loc"]))) from None
    if len(data) - sum(image_sizes) > limits.MAX_BODY_BYTES:
        raise too_large
    return body


def _describe(details: pydantic_core.ErrorDetails) -> ApiError:
    # pydantic also lists the members of a union, by type, along the path.
    path = ".".join(str(part) for part in details["loc"] if "[" not in str(part) and part not in ("str", "int"))
    if details["type"] == "missing":
        return ApiError(400, f"{path} is required", param=path)
    if details["type"] == "extra_forbidden":
        return ApiError(400, f"{path} is not a supported field", param=path)
    problem = details["msg"].removeprefix("Value error, ")
    return ApiError(
        400, f"{path or 'the body'}: {problem} (got {json.dumps(details['input']):.60})", param=path or None
    )


def as_batch(given: Any) -> Any:
    """Text or token ids, or a list of either, as a list of either."""
    is_batch = isinstance(given, list) and not (given and isinstance(given[0], int))
    return given if is_batch else [given]


def as_parts(content: Any) -> Any:
    """Content that came as a string, as a list of one text part."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def content_of(parts: Sequence[str | ImagePart]) -> str | list[dict[str, str]]:
    """A message's content, as the chat layer takes it."""
    if all(isinstance(part, str) for part in parts):
        return "\n".join(map(str, parts))
    return [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image_url", "image_url": part.url}
        for part in parts
    ]


def _count_image(text: str, info: pydantic.ValidationInfo) -> str:
    if info.context is not None:
        info.context.append(len(text))
    return text


def _holds_its_data(url: str) -> str:
    """The chat layer would take anything else for a path."""
    if not is_data_url(url):
        raise ValueError("an image must be a data URL (data:image/png;base64,...); this server fetches nothing")
    return url


def _within_size(schema: dict[str, Any]) -> dict[str, Any]:
    if (size := len(json.dumps(schema))) > limits.MAX_SCHEMA_BYTES:
        raise ValueError(f"the schema has {size} bytes; the limit is {limits.MAX_SCHEMA_BYTES}")
    return schema


ImageData = Annotated[str, pydantic.AfterValidator(_count_image)]
ImageUrl = Annotated[ImageData, pydantic.AfterValidator(_holds_its_data)]
Schema = Annotated[dict[str, Any], pydantic.AfterValidator(_within_size)]
StopStrings = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=limits.MAX_STOP_LENGTH)]],
    Field(max_length=limits.MAX_STOP_STRINGS),
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]
TokenCount = Annotated[int, Field(ge=0, lt=2**31)]
# llama.cpp's clients ask for no limit with -1.
TokenLimit = Annotated[
    Annotated[int, Field(ge=1, lt=2**31)] | None, BeforeValidator(lambda limit: None if limit == -1 else limit)
]
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
