"""The fields that several generating routes share."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ortgen.chat.request import Guidance
from ortgen.server import limits
from ortgen.server.bodies import Body, Schema, StopStrings, TokenCount, Unused, refuse
from ortgen.server.errors import ApiError

TokenKey = Annotated[int, Field(strict=False, ge=0, lt=2**31)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ANY_OBJECT: Guidance = ("json_schema", {"type": "object"})


class Sampling(Body):
    """How to choose tokens. The defaults are OpenAI's, not the model's."""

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


class JsonSchema(Body):
    """The "json_schema" of a response format."""

    name: str = ""
    description: str = ""
    strict: bool = True
    definition: Schema = Field({}, alias="schema")

    def enforced(self) -> dict[str, Any]:
        """The schema for llguidance. Unless it is strict, the keywords that cannot be enforced are to be ignored."""
        options = self.definition.get("x-guidance", {})
        if self.strict or not isinstance(options, dict):
            return self.definition
        return self.definition | {"x-guidance": {"lenient": True} | options}


class ResponseFormat(Body):
    """OpenAI's "response_format"."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    def guidance(self) -> Guidance | None:
        """The constraint that it asks for."""
        if self.type != "json_schema":
            return ANY_OBJECT if self.type == "json_object" else None
        if self.json_schema is None:
            raise ApiError(400, "response_format.json_schema is required", param="response_format.json_schema")
        return "json_schema", self.json_schema.enforced()


class Constraints(Body):
    """What a reply must match, and where it ends."""

    stop: StopStrings = []
    response_format: ResponseFormat = ResponseFormat(type="text")
    regex: str | None = Field(None, max_length=limits.MAX_SCHEMA_BYTES)
    lark_grammar: str | None = Field(None, max_length=limits.MAX_SCHEMA_BYTES)

    def guidance(self) -> Guidance | None:
        """The one constraint, if there is any."""
        grammars = {"regex": self.regex, "lark_grammar": self.lark_grammar}
        given: list[Guidance] = [(kind, data) for kind, data in grammars.items() if data is not None]
        given += filter(None, [self.response_format.guidance()])
        if len(given) > 1:
            raise ApiError(400, "give only one of response_format, regex and lark_grammar")
        return given[0] if given else None


class ChatOptions(Body):
    """How a conversation becomes a prompt. Every protocol takes these, though most are in none's specification."""

    chat_template_kwargs: dict[str, bool | int | str] = Field({}, fail_fast=True)
    continue_final_message: bool = False
    reasoning_budget: TokenCount | None = None
    truncation: Literal["auto", "disabled"] | None = None  # None leaves it to the server's --truncate

    def chat_options(self, truncate: bool) -> dict[str, Any]:
        """The arguments of a ChatRequest. `truncate` is the server's default."""
        return {
            "template_arguments": self.chat_template_kwargs,
            "continue_final_message": self.continue_final_message,
            "reasoning_budget": self.reasoning_budget,
            "truncate": self.truncation == "auto" if self.truncation else truncate,
        }


class OpenAILabels(Body):
    """What OpenAI's routes have for naming a request, and for their own billing, caches and logs."""

    model: str = ""
    metadata: dict[str, Any] = {}
    moderation: Annotated[Any, refuse("this server has no moderation model")] = None
    prompt_cache_key: Unused = None
    prompt_cache_options: Unused = None
    prompt_cache_retention: Unused = None
    safety_identifier: Unused = None
    service_tier: Unused = None
    user: Unused = None


class StreamOptions(Body):
    """OpenAI's "stream_options"."""

    include_usage: bool = False
    include_obfuscation: bool = False  # padding that hides the length of each piece; none is sent
