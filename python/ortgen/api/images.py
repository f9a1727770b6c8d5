"""Images and a prompt to a vision-language model's inputs, as onnxruntime-genai's processor makes them, and back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._errors import ArgumentError
from ortgen.api.handle import Handle
from ortgen.api.media_files import MediaFiles
from ortgen.media.image_formats import PIXELS
from ortgen.media.image_prompts import ImageWriter
from ortgen.media.images import Picture, check_count, open_picture
from ortgen.model.loaded import LoadedModel
from ortgen.text.tokenizer import LoadedTokenizer

_IDS, _COUNTS, _TYPES = "input_ids", "num_image_tokens", "token_type_ids"
# Processors return these too. They repeat what the ids and the pixels say.
_REDUNDANT = {_COUNTS, _TYPES, "mm_token_type_ids", "attention_mask", "pixel_attention_mask"}


class Images(Handle[Sequence[Picture]], MediaFiles):
    """Image files, checked but not yet decoded. They need the `vision` extra."""

    _medium = "image"

    @classmethod
    def _read(cls, sources: Sequence[Any]) -> Self:
        check_count(len(sources))
        return cls([open_picture(source, f"image {number}") for number, source in enumerate(sources, 1)])


@dataclass
class ImagePrompt:
    """The tokens that a request must begin with, since its images stand at fixed places in them."""

    given: npt.NDArray[Any]
    fed: npt.ArrayLike
    turn: int | None = None
    """The turn that has them."""

    def tokens_for(self, tokens: npt.ArrayLike) -> npt.ArrayLike:
        """What to feed for the next turn's tokens."""
        if self.turn is not None:
            return tokens
        if not np.array_equal(np.ravel(tokens), self.given):
            raise ArgumentError("the first turn of a request with images must have the input_ids that came with them")
        return self.fed


class ImageInputs:
    """For a model that takes images."""

    def __init__(self, model: LoadedModel) -> None:
        assert model.images and model.spec.vision
        self._names, self._is_bidirectional = model.spec.vision.inputs, model.spec.vision.bidirectional
        self._model, self._encoder, self._form = model, model.images, model.images.form

    def make(self, prompt: str, pictures: Sequence[Picture]) -> dict[str, npt.NDArray[Any]]:
        """The tensors for a prompt that has one of the format's markers for each picture."""
        texts, shown = self._writer.split_at_markers(prompt, pictures)
        tokens, images = self._writer.encode(
            texts, shown, lambda text: self._tokenizer.vocabulary.encode([text], True)[0]
        )
        ids = np.array([tokens], np.int32)
        if not pictures:
            return {_IDS: ids}
        pieces = [piece for picture in shown for piece in self._form.cut(picture.pixels())]
        counts = np.array([piece.tokens for piece in pieces], np.int64)
        tensors = {name: np.concatenate([piece.tensors[name] for piece in pieces]) for name in self._form.tensor_names}
        if not self._form.placeholder:  # Phi-3 has the id -N for image N.
            for number, (start, count) in enumerate(zip(images.starts, counts, strict=True), 1):
                ids[0, start : start + count] = -number
            counts = counts[:, None]
        elif self._is_bidirectional:
            tensors[_TYPES], counts = (ids == self._writer.fed_id).astype(np.int32), counts[:1]
        else:
            counts = counts.sum(keepdims=True)
        named = {self._names.get(role, role): values for role, values in tensors.items()}
        return {_IDS: ids, _COUNTS: counts, **named}

    def read(self, inputs: Mapping[str, npt.ArrayLike]) -> tuple[npt.ArrayLike, list[_core.Span]]:
        """The tokens and the spans of such tensors, or of those that a transformers processor made. Runs the tower."""
        roles = {name: role for role, name in self._names.items()}
        given = {roles.get(name, name): np.asarray(values) for name, values in inputs.items() if name not in _REDUNDANT}
        needed = {_IDS, *(self._form.tensor_names if PIXELS in given else ())}
        if given.keys() != needed:
            expected = ", ".join([_IDS, *self._form.tensor_names])
            raise ArgumentError(f"set_inputs takes tensors named {expected}; got {', '.join(inputs)}")
        if PIXELS not in given:
            return given[_IDS], []
        if given[_IDS].dtype.kind not in "iu" or given[_IDS].shape[:-1] not in ((), (1,)):
            raise ArgumentError(f"with images, {_IDS} must be one row of integers; got the shape {given[_IDS].shape}")
        pieces = self._form.split(given)
        tokens, starts = self._writer.find_runs(given[_IDS].reshape(-1), [piece.tokens for piece in pieces])
        if len(tokens) > self._model.spec.context_length:
            raise ArgumentError(
                f"the prompt has {len(tokens)} tokens; the context holds {self._model.spec.context_length}"
            )
        return tokens, [_core.Span(*span) for span in zip(starts, self._encoder.encode(pieces), strict=True)]

    @cached_property
    def _tokenizer(self) -> LoadedTokenizer:
        return self._model.load_tokenizer()

    @cached_property
    def _writer(self) -> ImageWriter:
        return self._encoder.writer(self._tokenizer)
