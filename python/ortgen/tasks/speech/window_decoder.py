"""Up to 30 seconds of audio to Whisper's tokens."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ortgen import _core
from ortgen.media.audio import Samples
from ortgen.media.log_mel import FRAMES, WINDOW_SAMPLES, log_mel
from ortgen.model.audio_features import mels_of
from ortgen.model.loaded import LoadedModel
from ortgen.model.search import set_search_options
from ortgen.tasks.speech.whisper_tokens import WhisperTokens

# OpenAI's thresholds.
_NO_SPEECH_PROBABILITY = 0.6
_SURE_LOGPROB = -1.0
_LOOP_COMPRESSION = 2.4
_RETRY_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
# Whisper finds words in hiss and hum, and is often sure of them. So less doubt will do if the sound never changes.
_NOISE_PROBABILITY = 0.2
_STEADY_RISE = 3 / 40  # 3 dB, in the features' unit.
# Set in full, so that a folder's own search section changes nothing.
_PLAIN_SEARCH = {
    **dict.fromkeys(("batch_size", "num_return_sequences", "repetition_penalty", "length_penalty", "top_p"), 1),
    **dict.fromkeys(("min_length", "no_repeat_ngram_size", "top_k", "random_seed"), 0),
}


@dataclass
class WindowDecoder:
    """Serves one recording. `language` is detected in the first window that has speech, if it is None."""

    model: LoadedModel
    tokens: WhisperTokens
    language: str | None
    task: str
    num_beams: int

    def __post_init__(self) -> None:
        self._max_tokens = self.model.spec.context_length // 2  # What Whisper was trained to write.
        self._params(0.0)  # Checks num_beams before any audio is read.

    def decode(self, samples: Samples) -> list[int]:
        """The timestamps and text tokens of a window; none if it has no speech."""
        features = log_mel(samples, mels_of(self.model))
        clip = _core.Conditioning(self.model.core, features[None])
        generator = self._start(clip, 0.0)
        first_logprobs = _log_softmax(generator.get_logits()[0, 0])
        doubt = np.exp(first_logprobs[self.tokens.no_speech])
        if doubt > _NOISE_PROBABILITY and _is_steady(features[:, : len(samples) * FRAMES // WINDOW_SAMPLES]):
            return []
        language = self.language or self._detect(first_logprobs)
        instruction = self.tokens.instruction(language, self.task)
        written = self._finish(generator, instruction)
        if doubt > _NO_SPEECH_PROBABILITY and self._mean_logprob(clip, instruction, written) < _SURE_LOGPROB:
            return []
        for temperature in _RETRY_TEMPERATURES:
            if not self._loops(written):
                break
            written = self._finish(self._start(clip, temperature), instruction)
        self.language = language
        return written

    def _params(self, temperature: float) -> _core.GeneratorParams:
        params = self.model.new_params()
        lengths = {"max_length": self.model.spec.context_length, "max_new_tokens": self._max_tokens}
        sampled = {"do_sample": True, "temperature": temperature, "num_beams": 1}
        search = sampled if temperature else {"do_sample": False, "num_beams": self.num_beams}
        set_search_options(params, _PLAIN_SEARCH | lengths | search)
        for processor in self.tokens.processors:
            params.add_processor(processor)
        return params

    def _start(self, clip: _core.Conditioning, temperature: float) -> _core.Generator:
        generator = _core.Generator(self.model.core, self._params(temperature))
        generator.set_conditionings([clip])
        generator.append_tokens([self.tokens.start])
        return generator

    def _detect(self, first_logprobs: NDArray[np.float32]) -> str:
        languages = self.tokens.languages
        return max(languages, key=lambda code: first_logprobs[languages[code]]) if self.tokens.multilingual else "en"

    def _finish(self, generator: _core.Generator, instruction: list[int]) -> list[int]:
        if instruction:
            generator.append_tokens(instruction)
        while not generator.is_done():
            generator.generate_next_token()
        written: list[int] = generator.get_sequence(0)[1 + len(instruction) :].tolist()
        return written

    def _mean_logprob(self, clip: _core.Conditioning, instruction: list[int], written: list[int]) -> float:
        """Found afterwards, as few windows need it."""
        generator = self._start(clip, _RETRY_TEMPERATURES[0])  # One row, whatever num_beams is.
        generator.append_tokens([*instruction, *written])
        rows = generator.get_output("logits")[0, -len(written) :]
        followers = [*written[1:], self.tokens.end]
        return float(np.mean([_log_softmax(row)[token] for row, token in zip(rows, followers, strict=True)]))

    def _loops(self, written: list[int]) -> bool:
        """Text that repeats itself compresses well. People repeat themselves too, but not up to the token limit."""
        text = self.tokens.text(written).encode()
        return len(written) >= self._max_tokens and len(text) > _LOOP_COMPRESSION * len(zlib.compress(text))


def _is_steady(features: NDArray[np.float32]) -> bool:
    """Whether no tenth of a second stands out from the usual level."""
    levels = np.convolve(features.mean(axis=0), np.full(10, 0.1), "valid")
    return bool(levels.max() - np.median(levels) < _STEADY_RISE)


def _log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    shifted: NDArray[np.float32] = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
