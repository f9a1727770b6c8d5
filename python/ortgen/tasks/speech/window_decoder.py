"""Up to 30 seconds of audio to Whisper's tokens. The windows of all recordings share one Engine's passes."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ortgen import _core
from ortgen._errors import ArgumentError
from ortgen.media.audio import Samples
from ortgen.media.log_mel import FRAMES, WINDOW_SAMPLES, log_mel
from ortgen.model.audio_features import mels_of
from ortgen.model.engine import create_engine, default_limits
from ortgen.model.loaded import LoadedModel
from ortgen.tasks.speech.alignment import align
from ortgen.tasks.speech.phrases import TICK, Decoded, overshoots
from ortgen.tasks.speech.whisper_tokens import WhisperTokens
from ortgen.tasks.text.batcher import Batcher, PreparedJob
from ortgen.tasks.text.job import Job, Update
from ortgen.tasks.text.prompts import Prompt

# OpenAI's thresholds.
_NO_SPEECH_PROBABILITY = 0.6
_SURE_LOGPROB = -1.0
_LOOP_COMPRESSION = 2.4
_RETRY_TEMPERATURES = (0.2, 0.4, 0.6, 0.8, 1.0)
# Whisper finds words in hiss and hum, and is often sure of them. So less doubt will do if the sound never changes.
_NOISE_PROBABILITY = 0.2
_STEADY_RISE = 3 / 40  # 3 dB, in the features' unit.
_LAST_TICKS = 50  # A segment that opens in a window's last second may have no words in it.
# Set in full, so that a folder's own search section changes nothing.
_PLAIN_SEARCH = {
    **dict.fromkeys(("batch_size", "num_return_sequences", "repetition_penalty", "length_penalty", "top_p"), 1),
    **dict.fromkeys(("min_length", "no_repeat_ngram_size", "top_k", "random_seed"), 0),
}
# Each window under way holds the keys and values of its cross-attention.
_MAX_WINDOWS = 8
_WINDOWS_BYTES = 1 << 30


class SpeechEngine:
    """What the recordings of one model share."""

    def __init__(self, model: LoadedModel) -> None:
        self.model, self.mels, self.tokens = model, mels_of(model), WhisperTokens(model)
        self.batcher = Batcher(model, create_engine(model, default_limits(model), prefix_cache=False))
        spec = model.spec
        window_floats = 2 * spec.layers * spec.kv_heads * spec.head_size * (WINDOW_SAMPLES // TICK)
        self.max_windows = min(_MAX_WINDOWS, _WINDOWS_BYTES // max(4 * window_floats, 1))
        self.decoders: set[WindowDecoder] = set()


@dataclass(frozen=True)
class Decoding:
    """How one recording is to be decoded."""

    languages: Sequence[str]
    """The codes among which to detect."""
    task: str = "transcribe"
    num_beams: int = 1
    temperature: float = 0.0
    context: Sequence[int] = ()
    """The tokens before the start token."""
    alignment_heads: Sequence[tuple[int, int]] = ()
    """With none, nothing is aligned."""
    aligns_all: bool = True
    """If not, only a window whose last words are in doubt is aligned."""
    has_voices: bool = False
    """Whether a voice detector chose the audio."""
    streams: bool = False
    """Whether the first words should come soon, at some cost to the rest."""


@dataclass(eq=False)
class _Turn:
    """One window in the Engine."""

    clip: _core.Conditioning
    length: int
    language: str
    no_speech_prob: float
    job: PreparedJob = field(init=False)
    updates: list[Update | Exception] = field(default_factory=list)

    def is_over(self) -> bool:
        return any(isinstance(last, Exception) or last.completion for last in self.updates[-1:])


class WindowDecoder:
    """Serves one recording, on one thread. Leaving it as a context drops the windows that are still under way."""

    def __init__(self, engine: SpeechEngine, decoding: Decoding) -> None:
        self._engine, self._decoding = engine, decoding
        self._model, self._tokens, self._batcher = engine.model, engine.tokens, engine.batcher
        self._max_tokens = self._model.spec.context_length // 2  # What Whisper was trained to write.
        self._group, self._finished = self._batcher.new_group(), 0
        self._turns: set[_Turn] = set()
        self._settled = decoding.languages[0] if len(decoding.languages) == 1 else None
        self._guessed: str | None = None
        self._prepare(Prompt([self._tokens.start]), 0.0)  # Checks num_beams before any audio is read.
        if decoding.temperature and decoding.num_beams > 1:
            raise ArgumentError("a temperature above 0 samples, so it needs num_beams=1")

    def __enter__(self) -> Self:
        self._engine.decoders.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.decoders.discard(self)
        for turn in list(self._turns):
            self.cancel(turn)

    @property
    def language(self) -> str | None:
        """The one that was given, or that of the first window with clear speech, or with any."""
        return self._settled or self._guessed

    def room(self) -> int:
        """How many windows may be under way."""
        share = max(self._engine.max_windows // max(len(self._engine.decoders), 1), 1)
        return min(share, 1 + 2 * self._finished) if self._decoding.streams else share

    def begin(self, samples: Samples) -> _Turn | None:
        """Encode a window, and give it to the Engine unless it has no speech."""
        if not len(samples):
            return None
        features = log_mel(samples, self._engine.mels)
        clip = _core.Conditioning(self._model.core, features[None])
        opening = _log_softmax(_core.position_logits(self._model.core, [self._tokens.start], clip)[0])
        doubt = float(np.exp(opening[self._tokens.no_speech]))
        may_be_noise = doubt > _NOISE_PROBABILITY and not self._decoding.has_voices
        if may_be_noise and _is_steady(features[:, : len(samples) * FRAMES // WINDOW_SAMPLES]):
            return None
        language = self._settled or max(
            self._decoding.languages, key=lambda code: opening[self._tokens.languages[code]]
        )
        if doubt <= _NO_SPEECH_PROBABILITY:
            self._settled = language
        self._submit(turn := _Turn(clip, len(samples), language, doubt), self._decoding.temperature)
        self._turns.add(turn)  # Only now has it a job to cancel.
        return turn

    def finish(self, turn: _Turn | None) -> Decoded:
        """Wait for a window's tokens, taking the Engine's steps meanwhile."""
        self._finished += 1
        if not turn:
            return Decoded()
        temperature = self._decoding.temperature
        tokens, logprobs = self._wait(turn)
        is_speech = turn.no_speech_prob <= _NO_SPEECH_PROBABILITY or np.mean(logprobs[1:]) >= _SURE_LOGPROB
        for retry in _RETRY_TEMPERATURES:
            if is_speech and retry > temperature and self._loops(tokens):
                self._submit(turn, temperature := retry)
                tokens, logprobs = self._wait(turn)
        self._turns.remove(turn)
        if not is_speech:
            return Decoded()
        self._guessed = self._guessed or turn.language
        return Decoded(tokens, logprobs[: len(tokens)], turn.no_speech_prob, temperature, self._align(turn, tokens))

    def cancel(self, turn: _Turn | None) -> None:
        """Drop a window that has been begun."""
        if turn:
            turn.job.cancelled = True
            self._turns.remove(turn)

    def _instruction(self, turn: _Turn) -> list[int]:
        return [self._tokens.start, *self._tokens.instruction(turn.language, self._decoding.task)]

    def _prepare(self, prompt: Prompt, temperature: float) -> PreparedJob:
        beams = 1 if temperature else self._decoding.num_beams
        search = {"max_length": self._model.spec.context_length, "max_new_tokens": self._max_tokens, "num_beams": beams}
        sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
        job = Job(prompt, _PLAIN_SEARCH | search | sampling, top_logprobs=0 if beams == 1 else None)
        return self._batcher.prepare(job)

    def _submit(self, turn: _Turn, temperature: float) -> None:
        prompt = Prompt([*self._decoding.context, *self._instruction(turn)], conditioning=turn.clip)
        turn.job, turn.updates = self._prepare(prompt, temperature), []
        # Going on costs less than encoding the rest again.
        for processor in self._tokens.processors(max(turn.length // TICK - _LAST_TICKS, 0)):
            turn.job.params.add_processor(processor)
        self._batcher.submit(turn.job, turn.updates.append, self._group)

    def _wait(self, turn: _Turn) -> tuple[list[int], list[float]]:
        """The tokens and their log-probabilities, with that of the end token if there was one."""
        self._batcher.step_until(turn.is_over)
        if isinstance(last := turn.updates[-1], Exception):
            raise last
        assert last.completion
        tokens, first = list(last.completion.tokens), last.completion.tokens_in
        if turn.job.streams:
            scored = (update.logprobs for update in turn.updates if isinstance(update, Update))
            return tokens[first:], [one.logprob for one in scored if one]
        whole = [*tokens, self._tokens.end][: self._model.spec.context_length]  # Beams report none.
        return tokens[first:], _core.score(self._model.core, [whole], turn.clip)[0][first - 1 :].tolist()

    def _loops(self, written: list[int]) -> bool:
        """Text that repeats itself compresses well. People repeat themselves too, but not up to the token limit."""
        return len(written) >= self._max_tokens and compression_ratio(self._tokens.text(written)) > _LOOP_COMPRESSION

    def _align(self, turn: _Turn, tokens: list[int]) -> list[int] | None:
        text = [token for token in tokens if token < self._tokens.end]
        if not text or not (heads := self._decoding.alignment_heads):
            return None
        if not (self._decoding.aligns_all or overshoots(tokens, self._tokens, turn.length)):
            return None
        prompt, positions = [*self._instruction(turn), self._tokens.no_timestamps], max(turn.length // TICK, 1)
        return [TICK * at for at in align(self._model, turn.clip, heads, prompt, [*text, self._tokens.end], positions)]


def compression_ratio(text: str) -> float:
    """How many times smaller zlib makes it."""
    return len(text.encode()) / len(zlib.compress(text.encode()))


def _is_steady(features: NDArray[np.float32]) -> bool:
    """Whether no tenth of a second stands out from the usual level."""
    levels = np.convolve(features.mean(axis=0), np.full(10, 0.1), "valid")
    return bool(levels.max() - np.median(levels) < _STEADY_RISE)


def _log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    shifted: NDArray[np.float32] = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
