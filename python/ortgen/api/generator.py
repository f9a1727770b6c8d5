"""Generating a token at a time."""

from collections.abc import Mapping

import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import instance
from ortgen._errors import ArgumentError
from ortgen.api.generator_params import GeneratorParams
from ortgen.api.model import Model
from ortgen.api.processor import FEATURES, make_clips, mels_of


class Generator(_core.Generator):
    """Generates from one prompt or one batch. Threads that share one take turns.

    The prompt comes from `append_tokens`, or from `params.input_ids`, in which case a final EOS stays in the sequence.
    """

    def __init__(self, model: Model, params: GeneratorParams) -> None:
        super().__init__(instance("model", model, Model), instance("params", params, GeneratorParams))
        self._model = model
        if params.whisper_input_features is not None:
            self._set_clips(make_clips(model, params.whisper_input_features))

    def set_inputs(self, inputs: Mapping[str, npt.ArrayLike]) -> None:
        """Takes a Whisper model's `audio_features` and `input_ids`, as its processor makes them, and runs it."""
        mels_of(self._model)
        if not isinstance(inputs, Mapping) or {*inputs, "input_ids"} != {FEATURES, "input_ids"}:
            found = list(inputs) if isinstance(inputs, Mapping) else type(inputs).__name__
            raise ArgumentError(f"set_inputs takes tensors named {FEATURES} and input_ids; got {found}")
        self.set_model_input(FEATURES, inputs[FEATURES])
        if "input_ids" in inputs:
            self.append_tokens(inputs["input_ids"])

    def set_model_input(self, name: str, value: npt.ArrayLike) -> None:
        """Feeds an extra input to every later pass, or gives a Whisper model its `audio_features`."""
        if name == FEATURES and self._model._mels:
            self._set_clips(make_clips(self._model, value))
        else:
            super().set_model_input(name, value)


def generate(model: Model, params: GeneratorParams) -> list[list[int]]:
    """`Model.generate`. The loop is in Python, which sees Ctrl-C between any two tokens."""
    generator = Generator(model, params)
    if generator.token_count() == 0:
        raise ArgumentError("generate needs a prompt: set params.input_ids")
    while not generator.is_done():
        generator.generate_next_token()
    return [generator.get_sequence(index).tolist() for index in range(generator._sequence_count())]
