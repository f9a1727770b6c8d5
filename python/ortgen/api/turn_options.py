"""The settings of an `Engine`'s requests and turns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ortgen import _core
from ortgen._arguments import count
from ortgen._errors import ArgumentError
from ortgen.api.generator_params import GeneratorParams

if TYPE_CHECKING:
    from ortgen.api.engine import Engine, Request


class RequestOptions:
    """The settings of a whole conversation."""

    def __init__(self) -> None:
        self._max_session_tokens = 0

    def set_max_session_tokens(self, value: int) -> None:
        """Limits the tokens of all turns together, prompts included. 0 leaves that to `max_length`."""
        self._max_session_tokens = count("max_session_tokens", value)


class TurnOptions:
    """The settings of one turn, starting from the model's config. `begin_turn` copies them, so they can be reused."""

    def __init__(self, request: "Request | Engine") -> None:
        self._engine: Engine = getattr(request, "_engine", request)  # type: ignore[arg-type]
        if not hasattr(self._engine, "create_request"):
            raise ArgumentError(f"TurnOptions needs a Request or an Engine; got {type(request).__name__}")
        self.reset()

    def reset(self) -> None:
        """Returns every option to its default."""
        self._params = GeneratorParams(self._engine._model)
        self._stop_stream: _core.TokenizerStream | None = None
        self._top_logprobs: int | None = None
        self._prompt_logprobs = False

    def set_search_options(self, **options: Any) -> None:
        """Sets any option that `GeneratorParams.set_search_options` takes, other than beams and batches."""
        self._params.set_search_options(**options)

    def set_max_generated_tokens(self, value: int) -> None:
        """Ends the turn after this many tokens. 0 lifts the limit."""
        self.set_search_options(max_new_tokens=value)

    def set_min_generated_tokens(self, value: int) -> None:
        """Bans EOS until the turn has this many tokens."""
        self.set_search_options(min_new_tokens=value)

    def set_do_sample(self, value: bool) -> None:
        """Chooses between sampling and the top token."""
        self.set_search_options(do_sample=value)

    def set_temperature(self, value: float) -> None:
        """Divides the logits when sampling. 0 takes the top token."""
        self.set_search_options(temperature=value)

    def set_top_p(self, value: float) -> None:
        """Samples from the likeliest tokens that together have this probability."""
        self.set_search_options(top_p=value)

    def set_top_k(self, value: int) -> None:
        """Samples from this many of the likeliest tokens. 0 lifts the limit."""
        self.set_search_options(top_k=value)

    def set_repetition_penalty(self, value: float) -> None:
        """Above 1, makes the tokens already in the conversation less likely."""
        self.set_search_options(repetition_penalty=value)

    def set_no_repeat_ngram_size(self, value: int) -> None:
        """Bans repeating any run of this many tokens. 0 lifts the ban."""
        self.set_search_options(no_repeat_ngram_size=value)

    def set_seed(self, value: int) -> None:
        """Seeds this turn and the request's later ones."""
        fits_64_bits = isinstance(value, int) and 0 <= value < 2**64
        self.set_search_options(random_seed=value % 2**63 if fits_64_bits else count("seed", value))

    def clear_seed(self) -> None:
        """Leaves the request's seed as it is."""
        self.set_search_options(random_seed=-1)

    def set_stop_strings(self, values: Sequence[str]) -> None:
        """Ends the turn at the token that completes one of these in the generated text."""
        self._stop_stream = self._engine._tokenizer.create_stream(stop=values) if len(values) else None

    def set_guidance(self, type: str, data: str | Mapping[str, Any]) -> None:
        """Constrains this turn to a `"json_schema"`, `"regex"` or `"lark_grammar"`."""
        self._params.set_guidance(type, data)

    def clear_guidance(self) -> None:
        """Lifts the constraint."""
        self._params.set_guidance("", "")

    def set_logprobs(self, top_n: int | None, prompt: bool = False) -> None:
        """Reports each token's log-probability with the `top_n` likeliest tokens; None turns that off.

        With `prompt`, the first event has the same for the turn's prompt, which then cannot come from the prefix cache.
        """
        self._top_logprobs = None if top_n is None else count("top_n", top_n)
        self._prompt_logprobs = bool(prompt)
