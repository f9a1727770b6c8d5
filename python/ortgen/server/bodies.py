"""Reading request bodies, and the fields that the generating routes share."""

import json
from typing import Annotated, Any, Literal, TypeVar

import pydantic
import pydantic_core
from fastapi import Request
from pydantic import BeforeValidator, Field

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


BodyType = TypeVar("BodyType", bound=Body)
_Item = TypeVar("_Item")
Items = Annotated[list[_Item], Field(fail_fast=True)]
"""A list that is given up at its first bad item. Describing each of a million would hold up the event loop."""


async def read_body(request: Request, kind: type[BodyType]) -> BodyType:
    """Parse the body as JSON whatever its content type, since `curl -d` calls it a form. No body is `{}`."""
    text = decode_text(await request.body(), "the request body")
    try:
        fields = pydantic_core.from_json(text.strip() or "{}", allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, f"the request body is not valid JSON: {error}") from None
    try:
        return kind.model_validate(fields)
    except pydantic.ValidationError as error:
        # Of a union's complaints, the deepest is about the form that the client meant.
        raise _describe(max(error.errors(include_url=False), key=lambda details: len(details["loc"]))) from None


def _describe(details: pydantic_core.ErrorDetails) -> ApiError:
    # pydantic also lists the members of a union, by type, along the path.
    path = ".".join(str(part) for part in details["loc"] if "[" not in str(part) and part != "str")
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


def _within_size(schema: dict[str, Any]) -> dict[str, Any]:
    if (size := len(json.dumps(schema))) > limits.MAX_SCHEMA_BYTES:
        raise ValueError(f"the schema has {size} bytes; the limit is {limits.MAX_SCHEMA_BYTES}")
    return schema


Schema = Annotated[dict[str, Any], pydantic.AfterValidator(_within_size)]
StopStrings = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=limits.MAX_STOP_LENGTH)]],
    Field(max_length=limits.MAX_STOP_STRINGS),
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]
TokenKey = Annotated[int, Field(strict=False, ge=0, lt=2**31)]
TokenCount = Annotated[int, Field(ge=0, lt=2**31)]


class JsonSchema(Body):
    """The "json_schema" of a response format."""

    name: str = ""
    description: str = ""
    strict: bool = True  # the schema is always enforced
    definition: Schema = Field(alias="schema")


class ResponseFormat(Body):
    """OpenAI's "response_format"."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class SamplingBody(Body):
    """How to choose tokens and when to stop. The defaults are OpenAI's, not the model's."""

    temperature: float = Field(1.0, ge=0)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(0, ge=-1, lt=2**31)  # vLLM's clients turn it off with -1
    min_p: float = Field(0.0, ge=0, le=1)
    seed: int | None = None
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    repetition_penalty: float = Field(1.0, gt=0)
    logit_bias: dict[TokenKey, Annotated[float, Field(ge=-100, le=100)]] = Field({}, fail_fast=True)
    min_tokens: TokenCount = 0
    stop: StopStrings = []
    response_format: ResponseFormat | None = None
    regex: str | None = Field(None, max_length=limits.MAX_SCHEMA_BYTES)
    lark_grammar: str | None = Field(None, max_length=limits.MAX_SCHEMA_BYTES)

    def search(self, max_tokens: int | None, choice: int = 0) -> dict[str, Any]:
        """The search options of one of the `n` choices."""
        options = self.model_dump(
            include={"min_p", "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias"}
        )
        options |= {"num_beams": 1, "num_return_sequences": 1, "do_sample": self.temperature > 0 and self.top_p > 0}
        if options["do_sample"]:
            options |= {"temperature": self.temperature, "top_p": self.top_p, "top_k": max(self.top_k, 0)}
        if self.seed is not None:
            # Far apart, so that one seed's second choice is not the next seed's first.
            options["random_seed"] = (self.seed + choice * 0x9E3779B97F4A7C15) % 2**63
        if max_tokens is not None:
            options["max_new_tokens"] = max_tokens
        return options | {"min_new_tokens": self.min_tokens}

    def guidance(self) -> tuple[str, str] | None:
        """The constraint on the reply, for `set_guidance`."""
        given = {"json_schema": self._schema(), "regex": self.regex, "lark_grammar": self.lark_grammar}
        constraints = [(kind, data) for kind, data in given.items() if data is not None]
        if len(constraints) > 1:
            raise ApiError(400, "give only one of response_format, regex and lark_grammar")
        return constraints[0] if constraints else None

    def _schema(self) -> str | None:
        if self.response_format is None or self.response_format.type == "text":
            return None
        if self.response_format.type == "json_object":
            return '{"type": "object"}'
        if self.response_format.json_schema is None:
            raise ApiError(400, "response_format.json_schema is required", param="response_format.json_schema")
        return json.dumps(self.response_format.json_schema.definition)


class StreamOptions(Body):
    """OpenAI's "stream_options"."""

    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class OpenAIBody(SamplingBody):
    """What chat and plain completions share."""

    n: int = Field(1, ge=1, le=limits.MAX_CHOICES)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    # These only label a request or steer OpenAI's billing and routing.
    model: str = ""
    user: str = ""
    metadata: dict[str, Any] = {}
    safety_identifier: str = ""
    prompt_cache_key: str = ""
    service_tier: str = ""
    store: Literal[False] = False
