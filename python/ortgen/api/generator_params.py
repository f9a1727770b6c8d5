"""The settings of a generation."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import count, option_values
from ortgen._errors import ArgumentError, ModelError
from ortgen.api.handle import Handle, ModelHandle, loaded_model, unwrap
from ortgen.model.audio_features import checked_features
from ortgen.model.search import set_search_options


class GeneratorParams(Handle[_core.GeneratorParams]):
    """Search options, guidance and speculation, starting from the model's config. A `Generator` copies them."""

    def __init__(self, model: ModelHandle) -> None:
        self._model = loaded_model(model)
        self._draft_model: _core.Model | None = None
        self._features: npt.NDArray[np.float32] | None = None
        self._inputs: Mapping[str, npt.ArrayLike] | None = None
        super().__init__(self._model.new_params())
        self._configure_speculation()

    @property
    def input_ids(self) -> npt.NDArray[np.int32]:
        """The early API's prompt: token ids as `[length]` or `[batch, length]`."""
        return unwrap(self).input_ids

    @input_ids.setter
    def input_ids(self, tokens: npt.ArrayLike | None) -> None:
        unwrap(self).input_ids = tokens

    @property
    def pad_token_id(self) -> int:
        """The id that pads the rows of a batch."""
        return self._model.spec.tokens.pad

    @property
    def eos_token_id(self) -> int:
        """The model's first EOS id, or the pad id if it has none."""
        return next(iter(self._model.spec.tokens.eos), self.pad_token_id)

    @property
    def vocab_size(self) -> int:
        """The number of logits in a row."""
        return self._model.spec.vocab_size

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

    def set_inputs(self, inputs: Mapping[str, npt.ArrayLike]) -> None:
        """The early API's way to give a processor's tensors. Each new `Generator` passes them to its `set_inputs`."""
        self._inputs = inputs

    def set_search_options(self, **options: Any) -> None:
        """Sets options by name, such as `max_new_tokens`, `do_sample` or `num_beams`. One bad value changes nothing."""
        set_search_options(unwrap(self), options)

    def get_search_options(self) -> dict[str, bool | float]:
        """Every search option but `logit_bias`. Numbers are floats, as in onnxruntime-genai."""
        return _as_floats(unwrap(self).search())

    def set_speculative_options(self, **options: Any) -> None:
        """Turns on speculative decoding: lookup with `ngram_size=2` or more, or a smaller `draft_model`."""
        draft_model = self._draft_model
        if "draft_model" in options:
            given = options.pop("draft_model")
            draft_model = None if given is None else loaded_model(given, "draft_model").core
        unwrap(self).set_speculative(option_values(options), draft_model)
        self._draft_model = draft_model

    def get_speculative_options(self) -> dict[str, bool | float]:
        """Every speculative option but `draft_model`."""
        return _as_floats(unwrap(self).speculative())

    def set_guidance(self, type: str, data: str | Mapping[str, Any], enable_ff_tokens: bool = False) -> None:
        """Constrains the output to a `"json_schema"`, `"regex"` or `"lark_grammar"`; two empty strings lift that.

        With `enable_ff_tokens`, tokens that the grammar dictates go through the model together. The output is the same.
        """
        self._model.set_guidance(unwrap(self), type, data, fast_forward=bool(enable_ff_tokens))

    def try_use_cuda_graph_with_max_batch_size(self, max_batch_size: int) -> None:
        """Asks a GPU to record a decode step of up to this many rows and replay it. No effect on the CPU."""
        unwrap(self).capture_batch_size = count("max_batch_size", max_batch_size, 1)

    try_graph_capture_with_max_batch_size = try_use_cuda_graph_with_max_batch_size

    def _configure_speculation(self) -> None:
        configured, known = self._model.spec.speculative, self.get_speculative_options()
        for name in sorted(configured.keys() - known.keys()):
            warnings.warn(f"ignoring speculative.{name} in the model's config: ortgen has no such option", stacklevel=3)
        try:
            self.set_speculative_options(**{name: value for name, value in configured.items() if name in known})
        except ArgumentError as error:
            raise ModelError(f"in the speculative section of the model's config, {error}") from None


def inputs_of(params: GeneratorParams) -> Mapping[str, npt.ArrayLike] | None:
    """What `set_inputs` was given."""
    return params._inputs


def _as_floats(options: list[tuple[str, bool | int | float]]) -> dict[str, bool | float]:
    """A seed that a float cannot hold stays an integer."""
    return {
        name: value if isinstance(value, bool) or float(value) != value else float(value) for name, value in options
    }
