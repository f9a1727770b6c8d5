"""Generating a token at a time."""

import warnings
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import instance
from ortgen._errors import ArgumentError, ModelError
from ortgen.api.adapters import Adapters
from ortgen.api.generator_params import GeneratorParams, inputs_of
from ortgen.api.handle import Handle, ModelHandle, loaded_model, unwrap
from ortgen.api.images import ImageInputs
from ortgen.api.unsupported import NO_MTP
from ortgen.model.audio_features import FEATURES, conditionings, mels_of


class Generator(Handle[_core.Generator]):
    """Generates from one prompt or one batch. Threads that share one take turns.

    The prompt comes from `append_tokens`, or from `params.input_ids`, in which case a final EOS stays in the sequence.
    """

    def __init__(self, model: ModelHandle, params: GeneratorParams) -> None:
        self._model = loaded_model(model)
        settings = _without_idle_penalties(unwrap(instance("params", params, GeneratorParams)))
        self._settings, sources = settings, []
        if self._model.spec.source and settings.input_ids.size:
            sources = settings.read_sources(settings.input_ids)
            settings.input_ids = self._start_tokens(len(sources))
        super().__init__(_core.Generator(self._model.core, settings))
        if sources:
            unwrap(self).set_conditionings(sources)
        if self._model.spec.rules.stop_strings:
            warnings.warn("a Generator ignores the model's stop_strings; Pipeline and Engine apply them", stacklevel=2)
        if params.whisper_input_features is not None:
            unwrap(self).set_conditionings(conditionings(self._model, params.whisper_input_features))
        if (inputs := inputs_of(params)) is not None:
            self.set_inputs(inputs)

    def append_tokens(self, tokens: npt.ArrayLike) -> None:
        """Adds token ids to the prompt and runs the model on them. A batch is `[batch, length]`, padded at the end.

        A text-to-text model's first tokens are its source. Its sequences then begin with the decoder's start token.
        """
        if self._model.spec.source and not self.token_count():
            sources = self._settings.read_sources(tokens)
            unwrap(self).set_conditionings(sources)
            tokens = self._start_tokens(len(sources))
        unwrap(self).append_tokens(tokens)

    def _start_tokens(self, rows: int) -> list[list[int]]:
        assert self._model.spec.source
        return [[self._model.spec.source.start_token]] * rows

    def compute_logits(self) -> None:
        """Runs the model for the next token. Optional: `generate_next_token` does so when needed."""
        unwrap(self).compute_logits()

    def generate_next_token(self) -> None:
        """Chooses and appends a token for each row."""
        unwrap(self).generate_next_token()

    def is_done(self) -> bool:
        """Whether every row has reached EOS, or the length limit."""
        return unwrap(self).is_done()

    def token_count(self) -> int:
        """The length of the sequences, prompt and padding included."""
        return unwrap(self).token_count()

    def rewind_to(self, new_length: int) -> None:
        """Keeps the first `new_length` tokens."""
        unwrap(self).rewind_to(new_length)

    def snapshot_state(self) -> None:
        """Makes a later `rewind_to` this length quick, on a model with recurrent layers or a sliding window."""
        unwrap(self).snapshot_state()

    def set_hidden_states(self, hidden_states: npt.ArrayLike) -> NoReturn:
        """Not supported: raises `ModelError`."""
        raise ModelError(NO_MTP)

    def get_next_tokens(self) -> npt.NDArray[np.int32]:
        """The latest token of each row, `[batch * beams]`."""
        return unwrap(self).get_next_tokens()

    def get_sequence(self, index: int) -> npt.NDArray[np.int32]:
        """The tokens of one row, prompt included."""
        return unwrap(self).get_sequence(index)

    def get_logits(self) -> npt.NDArray[np.float32]:
        """The next token's logits before any penalty, `[batch * beams, 1, vocab_size]`."""
        return unwrap(self).get_logits()

    def set_logits(self, logits: npt.ArrayLike) -> None:
        """Replaces the logits from which the next token is chosen."""
        unwrap(self).set_logits(logits)

    def device_tokens(self) -> _core.DeviceArray_int32:
        """What `get_next_tokens` returns, as a `DeviceArray_int32`."""
        return unwrap(self).device_tokens()

    def device_logits(self) -> _core.DeviceArray_float:
        """What `get_logits` returns, as a `DeviceArray_float`."""
        return unwrap(self).device_logits()

    def get_input(self, name: str) -> npt.NDArray[Any]:
        """An input of the last pass."""
        return unwrap(self).get_input(name)

    def get_output(self, name: str) -> npt.NDArray[Any]:
        """An output of the last pass, recomputed."""
        return unwrap(self).get_output(name)

    def set_runtime_option(self, key: str, value: str) -> None:
        """`terminate_session` set to `1`, from any thread, aborts the pass under way and all later ones until `0`.

        Other keys are ONNX Runtime's run options.
        """
        if key != "enable_profiling":
            unwrap(self).set_runtime_option(key, value)
        elif value != "0":
            remedy = "set model.decoder.session_options.enable_profiling through Config.overlay"
            warnings.warn(f"ignoring enable_profiling, which ortgen cannot turn on midway: {remedy}", stacklevel=2)

    def set_active_adapter(self, adapters: Adapters, name: str) -> None:
        """Applies a loaded LoRA adapter."""
        unwrap(self).set_active_adapter(unwrap(adapters) if isinstance(adapters, Adapters) else adapters, name)

    def get_speculative_stats(self) -> dict[str, Any]:
        """Counts of the tokens that were drafted and accepted."""
        return unwrap(self).speculative_stats()

    def set_inputs(self, inputs: Mapping[str, npt.ArrayLike]) -> None:
        """Takes `input_ids` with audio or images, as the model's processor makes them, and runs the model.

        A vision-language model takes more in later turns, and adds them to what it has.
        """
        if self._model.images and isinstance(inputs, Mapping):
            return unwrap(self).append_tokens(*ImageInputs(self._model).read(inputs))
        mels_of(self._model)
        if not isinstance(inputs, Mapping) or {*inputs, "input_ids"} != {FEATURES, "input_ids"}:
            found = list(inputs) if isinstance(inputs, Mapping) else type(inputs).__name__
            raise ArgumentError(f"set_inputs takes tensors named {FEATURES} and input_ids; got {found}")
        self.set_model_input(FEATURES, inputs[FEATURES])
        if "input_ids" in inputs:
            self.append_tokens(inputs["input_ids"])

    def set_model_input(self, name: str, value: npt.ArrayLike) -> None:
        """Feeds an extra input to every later pass, or gives a Whisper model its `audio_features`."""
        if name == FEATURES and self._model.mels:
            unwrap(self).set_conditionings(conditionings(self._model, value))
        else:
            unwrap(self).set_model_input(name, value)


def _without_idle_penalties(params: _core.GeneratorParams) -> _core.GeneratorParams:
    """onnxruntime-genai takes these two and applies neither to a text model. The core would refuse them."""
    options, usable = dict(params.search()), params.copy()
    for name in ("blank_penalty", "diversity_penalty") if options["num_beams"] > 1 else ("blank_penalty",):
        if options[name]:
            warnings.warn(f"ignoring {name}, which is not supported", stacklevel=3)
            usable.set_search([(name, 0)], None)
    return usable


def generate(model: ModelHandle, params: GeneratorParams) -> list[list[int]]:
    """`Model.generate`. The loop is in Python, which sees Ctrl-C between any two tokens."""
    generator = Generator(model, params)
    if generator.token_count() == 0:
        raise ArgumentError("generate needs a prompt: set params.input_ids")
    while not generator.is_done():
        generator.generate_next_token()
    return [generator.get_sequence(index).tolist() for index in range(unwrap(generator).sequence_count())]
