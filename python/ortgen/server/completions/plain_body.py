"""The body of a plain completion, and its search options."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field

from ortgen.server import limits
from ortgen.server.bodies import Items, TokenCount, as_batch
from ortgen.server.completions.choices import OpenAIBody

_SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p")
# Search options that a checkpoint may set, each with the field that sets it in a request.
_MODEL_DEFAULTS = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "num_beams": "num_beams",
    "repetition_penalty": "repetition_penalty",
}


class CompletionBody(OpenAIBody):
    """A prompt is text or token ids, or a list of either."""

    prompt: Annotated[Items[str | Items[TokenCount]], Field(min_length=1), BeforeValidator(as_batch)]
    max_tokens: int = Field(16, ge=-1, lt=2**31)  # -1 for no limit
    echo: bool = False
    logprobs: int | None = Field(None, ge=0, le=limits.MAX_TOP_LOGPROBS)
    best_of: Literal[1] = 1
    suffix: Literal[""] = ""
    num_beams: int | None = Field(None, ge=1, le=limits.MAX_BEAMS)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_best_of_all(cls, fields: Any) -> Any:
        """The best `n` of `n` are all of them."""
        is_all = isinstance(fields, dict) and fields.get("best_of") == fields.get("n")
        return fields | {"best_of": 1} if is_all else fields

    @pydantic.model_validator(mode="after")
    def _has_one_beam_search(self) -> "CompletionBody":
        if self.n > 1 and (self.num_beams or 1) > 1:
            raise ValueError("a beam search gives the same text every time, so num_beams above 1 needs n=1")
        return self

    def search_options(self, choice: int, *, own_defaults: bool) -> dict[str, Any]:
        """With `own_defaults`, what the request leaves out is as the model has it, and not OpenAI."""
        # The engine always generates; for max_tokens 0 its one token is dropped.
        search = self.search(None if self.max_tokens == -1 else max(self.max_tokens, 1), choice)
        given = self.model_fields_set
        unset = [option for option, field in _MODEL_DEFAULTS.items() if field not in given] if own_defaults else []
        if given.isdisjoint(_SAMPLING_FIELDS) and ((own_defaults and self.n == 1) or (self.num_beams or 1) > 1):
            unset += ["do_sample", *_SAMPLING_FIELDS]
        search = {option: value for option, value in search.items() if option not in unset}
        if self.num_beams:
            search = {"do_sample": False} | search | {"num_beams": self.num_beams}
        return search
