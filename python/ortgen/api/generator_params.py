"""The settings of a generation."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import count, instance, option_value, option_values
from ortgen._errors import ArgumentError, ModelError
from ortgen.api.guidance import compile_grammar
from ortgen.api.model import Model
from ortgen.api.processor import checked_features


class GeneratorParams(_core.GeneratorParams):
    """Search options, guidance and speculation, starting from the model's config. A `Generator` copies them."""

    def __init__(self, model: Model) -> None:
        super().__init__(instance("model", model, Model))
        self._model = model
        self._draft_model: Model | None = None
        self._features: npt.NDArray[np.float32] | None = None
        self._apply_config(json.loads(self._config_search_json()))

    @property
    def pad_token_id(self) -> int:
        """The id that pads the rows of a batch."""
        return self._model.pad_token_id

    @property
    def eos_token_id(self) -> int:
        """The model's first EOS id, or the pad id if it has none."""
        return next(iter(self._model.eos_token_ids), self.pad_token_id)

    @property
    def vocab_size(self) -> int:
        """The number of logits in a row."""
        return self._model.vocab_size

    @property
    def whisper_input_features(self) -> npt.NDArray[np.float32] | None:
        """The early API's audio: log-mel features as `[batch, mels, 3000]`."""
        return self._features

    @whisper_input_features.setter
    def whisper_input_features(self, features: npt.ArrayLike | None) -> None:
        self._features = None if features is None else checked_features(self._model, features)

    @property
    def whisper_decoder_input_ids(self) -> npt.NDArray[np.int32]:
        """The early API's prompt for Whisper, which is `input_ids` by another name."""
        return self.input_ids

    @whisper_decoder_input_ids.setter
    def whisper_decoder_input_ids(self, tokens: npt.ArrayLike | None) -> None:
        self.input_ids = tokens

    def set_search_options(self, **options: Any) -> None:
        """Sets options by name, such as `max_new_tokens`, `do_sample` or `num_beams`. One bad value changes nothing."""
        bias = _bias_pairs(options.pop("logit_bias")) if "logit_bias" in options else None
        self._set_search(option_values(options), bias)

    def get_search_options(self) -> dict[str, bool | float]:
        """Every search option but `logit_bias`. Numbers are floats, as in onnxruntime-genai."""
        return _as_floats(self._search())

    def set_speculative_options(self, **options: Any) -> None:
        """Turns on speculative decoding: lookup with `ngram_size=2` or more, or a smaller `draft_model`."""
        draft_model = options.pop("draft_model", self._draft_model)
        if draft_model is not None:
            instance("draft_model", draft_model, Model)
        self._set_speculative(option_values(options), draft_model)
        self._draft_model = draft_model

    def get_speculative_options(self) -> dict[str, bool | float]:
        """Every speculative option but `draft_model`."""
        return _as_floats(self._speculative())

    def set_guidance(self, type: str, data: str | Mapping[str, Any], enable_ff_tokens: bool = False) -> None:
        """Constrains the output to a `"json_schema"`, `"regex"` or `"lark_grammar"`; two empty strings lift that.

        With `enable_ff_tokens`, tokens that the grammar dictates go through the model together. The output is the same.
        """
        matcher = None if (type, data) == ("", "") else compile_grammar(self._model, type, data)
        self._set_grammar(matcher, bool(enable_ff_tokens))

    def try_use_cuda_graph_with_max_batch_size(self, max_batch_size: int) -> None:
        """Asks a GPU to record a decode step of up to this many rows and replay it. No effect on the CPU."""
        self._capture_batch_size = count("max_batch_size", max_batch_size, 1)

    try_graph_capture_with_max_batch_size = try_use_cuda_graph_with_max_batch_size

    def _apply_config(self, search: dict[str, Any]) -> None:
        known = dict(self._search())
        for name in search.keys() - known.keys():
            warnings.warn(f"ignoring search.{name} in the model's config: ortgen has no such option", stacklevel=3)
        options = {name: value for name, value in search.items() if name in known and value is not None}
        if options.get("max_length") == 0:
            del options["max_length"]
        try:
            self.set_search_options(**options)
        except ArgumentError as error:
            raise ModelError(f"in the search section of the model's config, {error}") from None


def _bias_pairs(bias: object) -> list[tuple[int, float]]:
    if bias is None:
        return []
    if not isinstance(bias, Mapping):
        raise ArgumentError(f"logit_bias must map token ids to numbers; got {type(bias).__name__}")
    return [(count("a logit_bias token id", token), option_value("logit_bias", value)) for token, value in bias.items()]


def _as_floats(options: list[tuple[str, bool | int | float]]) -> dict[str, bool | float]:
    """A seed that a float cannot hold stays an integer."""
    return {
        name: value if isinstance(value, bool) or float(value) != value else float(value) for name, value in options
    }
