"""Prompts with audio or images to a model's inputs, as onnxruntime-genai's multimodal processor makes them."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import numpy.typing as npt

from ortgen._arguments import check_text, instance
from ortgen._errors import ArgumentError
from ortgen.api.handle import ModelHandle, loaded_model, unwrap
from ortgen.api.images import ImageInputs, Images
from ortgen.api.media_files import MediaFiles
from ortgen.api.named_tensors import NamedTensors
from ortgen.api.tokenizer import Tokenizer, TokenizerStream
from ortgen.media.audio import Audio, Samples, open_audio
from ortgen.media.log_mel import WINDOW_SAMPLES, log_mel
from ortgen.model.audio_features import FEATURES, mels_of


class Audios(MediaFiles):
    """Decoded audio files. Whisper reads 30 seconds at a time, so no more of each is kept."""

    _medium = "audio"

    def __init__(self, clips: Sequence[Samples]) -> None:
        self._clips = clips

    @classmethod
    def _read(cls, sources: Sequence[Audio]) -> Self:
        return cls([_first_window(source) for source in sources])


class MultiModalProcessor:
    """What `Model.create_multimodal_processor` returns."""

    def __init__(self, model: ModelHandle) -> None:
        loaded = loaded_model(model)
        self._images = ImageInputs(loaded) if loaded.images else None
        self._mels = 0 if loaded.images else mels_of(loaded)
        self._tokenizer = Tokenizer(model)

    def __call__(
        self, prompt: str | Iterable[str] | None = None, *, audios: Audios | None = None, images: Images | None = None
    ) -> NamedTensors:
        """`audio_features` and `input_ids`, from one prompt for each audio or one for all.

        For a vision-language model: `input_ids` and the images' tensors, from a prompt that has been templated.
        """
        if self._images:
            if audios is not None:
                raise ArgumentError("this model takes images, not audios")
            pictures = () if images is None else unwrap(instance("images", images, Images))
            prompts = list(prompt) if isinstance(prompt, list | tuple) and len(prompt) == 1 else [prompt]
            return NamedTensors(self._images.make(check_text(prompts[0], "the prompt"), pictures))
        if images is not None:
            raise ArgumentError("a Whisper model takes audios, not images")
        if prompt is None:
            raise ArgumentError("a Whisper model needs a prompt, such as <|startoftranscript|><|en|><|transcribe|>")
        clips = instance("audios", audios, Audios)._clips
        ids = self._tokenizer.encode_batch([prompt] * len(clips) if isinstance(prompt, str) else prompt)
        if len(ids) != len(clips):
            raise ArgumentError(f"each audio clip needs one prompt; got {len(clips)} and {len(ids)}")
        return NamedTensors({FEATURES: np.stack([log_mel(clip, self._mels) for clip in clips]), "input_ids": ids})

    def decode(self, tokens: npt.ArrayLike) -> str:
        """The text of one sequence, without its special tokens."""
        return self._tokenizer.decode(tokens)

    def create_stream(self) -> TokenizerStream:
        """A decoder for tokens that arrive one at a time."""
        return self._tokenizer.create_stream()


def _first_window(source: Audio) -> Samples:
    chunks, length = [np.zeros(0, np.float32)], 0
    with open_audio(source) as stream:
        for chunk in stream.chunks:
            chunks.append(chunk)
            if (length := length + len(chunk)) > WINDOW_SAMPLES:
                message = "only the first 30 seconds of this audio are used; ortgen.Transcriber takes any length"
                warnings.warn(message, stacklevel=4)
                break
    return np.concatenate(chunks)[:WINDOW_SAMPLES]
