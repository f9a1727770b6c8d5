"""The settings of an `Engine`'s requests and turns."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import count
from ortgen._errors import ArgumentError
from ortgen.api.engine_state import EngineState
from ortgen.api.handle import Handle, unwrap
from ortgen.api.images import ImageInputs, ImagePrompt
from ortgen.model.audio_features import FEATURES, conditionings
from ortgen.model.search import set_search_options


class RequestOptions:
    """The settings of a whole conversation."""

    def __init__(self) -> None:
        self._max_session_tokens = 0
        self._inputs: dict[str, npt.ArrayLike] = {}

    def set_max_session_tokens(self, value: int) -> None:
        """Limits the tokens of all turns together, prompts included. 0 leaves that to `max_length`."""
        self._max_session_tokens = count("max_session_tokens", value)

    def set_inputs(self, inputs: Mapping[str, npt.ArrayLike]) -> None:
        """Gives a Whisper model the `audio_features` of one clip, as `[1, mels, 3000]`, for every turn.

        A vision-language model takes all that its processor made. The first turn's tokens must be those `input_ids`.
        """
        if not isinstance(inputs, Mapping) or (FEATURES in inputs and len(inputs) > 1) or not inputs:
            found = list(inputs) if isinstance(inputs, Mapping) else type(inputs).__name__
            raise ArgumentError(f"a request takes a tensor named {FEATURES}, and its turns the tokens; got {found}")
        self._inputs = dict(inputs)


class TurnOptions:
    """The settings of one turn, starting from the model's config. `begin_turn` copies them, so they can be reused."""

    def __init__(self, request: Handle[EngineState]) -> None:
        if not isinstance(request, Handle) or not isinstance(unwrap(request), EngineState):
            raise ArgumentError(f"TurnOptions needs a Request or an Engine; got {type(request).__name__}")
        self._engine = unwrap(request)
        self.reset()

    def reset(self) -> None:
        """Returns every option to its default."""
        self._params = self._engine.model.new_params()
        self._stop_stream: _core.TokenizerStream | None = None
        self.set_stop_strings(self._engine.model.spec.rules.stop_strings)
        self._top_logprobs: int | None = None
        self._prompt_logprobs = False

    def set_search_options(self, **options: Any) -> None:
        """Sets any of `GeneratorParams`' search options but `batch_size` and `num_return_sequences`."""
        set_search_options(self._params, options)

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
        fits_64_bits = isinstance(value, numbers.Integral) and 0 <= int(value) < 2**64
        self.set_search_options(random_seed=int(value) % 2**63 if fits_64_bits else count("seed", value))

    def clear_seed(self) -> None:
        """Leaves the request's seed as it is."""
        self.set_search_options(random_seed=-1)

    def set_stop_strings(self, values: Sequence[str]) -> None:
        """Ends the turn at the token that completes one of these in the generated text."""
        self._stop_stream = self._engine.tokenizer.create_stream(values) if len(values) else None

    def set_guidance(self, type: str, data: str | Mapping[str, Any]) -> None:
        """Constrains this turn to a `"json_schema"`, `"regex"` or `"lark_grammar"`."""
        self._engine.model.set_guidance(self._params, type, data)

    def clear_guidance(self) -> None:
        """Lifts the constraint."""
        self.set_guidance("", "")

    def set_logprobs(self, top_n: int | None, prompt: bool = False) -> None:
        """Reports each token's log-probability with the `top_n` likeliest tokens; None turns that off.

        With `prompt`, the first event has the same for the turn's prompt, which then cannot come from the prefix cache.
        """
        self._top_logprobs = None if top_n is None else count("top_n", top_n)
        self._prompt_logprobs = bool(prompt)


def open_request(engine: EngineState, options: RequestOptions) -> tuple[int, ImagePrompt | None]:
    """The new request's number, and the prompt that its images belong to, if it has any."""
    model, inputs = engine.model, options._inputs
    if inputs and model.images:
        tokens, spans = ImageInputs(model).read(inputs)
        number = engine.core.open_request(options._max_session_tokens, _core.with_spans(model.core, spans))
        return number, ImagePrompt(np.ravel(inputs["input_ids"]), tokens)
    if inputs and FEATURES not in inputs:
        raise ArgumentError(f"a request takes a tensor named {FEATURES}, and its turns the tokens; got {list(inputs)}")
    given = conditionings(model, inputs[FEATURES]) if inputs else []
    if len(given) > 1:
        raise ArgumentError(f"a request takes the features of one clip; got {len(given)}")
    return engine.core.open_request(options._max_session_tokens, given[0] if given else None), None


def begin_turn(engine: EngineState, request: int, tokens: npt.ArrayLike, options: TurnOptions) -> int:
    """The new turn's id."""
    return engine.core.begin_turn(
        request, tokens, options._params, options._stop_stream, options._top_logprobs, options._prompt_logprobs
    )
