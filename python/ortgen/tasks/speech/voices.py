"""Keeping only the speech that a voice detector finds, and putting words back where it was said."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ortgen._arguments import number_between
from ortgen.media.audio import SAMPLE_RATE, Samples
from ortgen.model.voice_detector import FRAME
from ortgen.tasks.speech.phrases import Phrase, TimedWord

MAX_MIN_SILENCE, MAX_PADDING = 30, 5
# Lengths are in samples.
_SHORTEST_VOICE = SAMPLE_RATE // 8  # Anything shorter is a click.
_LONG_PAUSE = SAMPLE_RATE * 8 // 10  # No segment goes on over one.
_LINGER = SAMPLE_RATE // 5  # Alignment ends the word before a pause about this much too soon.
_UNALIGNED_PAUSE = 2 * SAMPLE_RATE  # Only alignment tells which side of a longer one a word is on.
_LULL = 120 * SAMPLE_RATE  # After so long a pause, a window ends although it is not full, which shows progress.


@dataclass(frozen=True)
class VadOptions:
    """How the voice detector's findings are read."""

    threshold: float = 0.5
    """The probability above which a sound is speech."""
    min_silence: float = 0.3
    """In seconds. A shorter pause counts as speech."""
    padding: float = 0.5
    """The seconds that Whisper also hears before and after speech."""

    def __post_init__(self) -> None:
        for name, most in (("threshold", 1), ("min_silence", MAX_MIN_SILENCE), ("padding", MAX_PADDING)):
            number_between(name, getattr(self, name), 0, most)


@dataclass
class _Voice:
    """A stretch of speech in the recording."""

    start: int
    end: int
    shift: int | None = None
    """How much of the recording is left out before it. None until it is long enough to be kept."""

    @property
    def heard_start(self) -> int:
        return self.start - (self.shift or 0)

    @property
    def heard_end(self) -> int:
        return self.end - (self.shift or 0)


class Voices:
    """The speech of one recording. Whisper hears it joined up, so a time is either heard or in the recording."""

    def __init__(self, options: VadOptions, *, aligned: bool) -> None:
        self._threshold = options.threshold
        self._padding = round(options.padding * SAMPLE_RATE)
        self._min_silence = round(options.min_silence * SAMPLE_RATE)
        self._aligned = aligned
        self._kept: list[_Voice] = []
        self._audio = np.zeros(0, np.float32)  # The end of what has been scanned.
        self._scanned = self._done = 0  # In the recording; what lies before `_done` was passed on or left out.
        self._heard = 0

    def join(self, blocks: Iterable[tuple[Samples, NDArray[np.float32]]]) -> Iterator[Samples]:
        """What Whisper is to hear of `VoiceDetector.scan`. An empty chunk asks for a window to end, in a pause."""
        voice, quiet_since = None, 0
        for samples, probabilities in blocks:
            for start, end in self._add(samples, probabilities):
                if voice and start - voice.end <= self._min_silence:
                    voice.end = end
                    continue
                yield from self._pass_on(voice, start)
                if not self._aligned and self._kept and start - self._kept[-1].end > _UNALIGNED_PAUSE:
                    yield samples[:0]
                voice = _Voice(start, end)
            if voice and self._scanned - voice.end > max(self._min_silence, self._padding):
                yield from self._pass_on(voice, self._scanned)
                voice = None
            yield from self._pass_on(voice, voice.end if voice else 0)
            self._done = max(self._done, (voice.start if voice else self._scanned) - self._padding)
            self._audio = self._audio[len(self._audio) - (self._scanned - self._done) :]
            quiet_since = max(quiet_since, self._kept[-1].end if self._kept else 0)
            if not voice and self._scanned - quiet_since > _LULL:
                quiet_since = self._scanned
                yield samples[:0]
        yield from self._pass_on(voice, self._scanned)
        self._done = self._scanned
        yield self._audio[:0]

    def progress(self, heard: int) -> int:
        """How much of the recording is done with when that much has been heard."""
        return self._done if heard == self._heard else min(self.in_recording(heard), self._done)

    def in_recording(self, heard: int) -> int:
        """The time in the recording of one that is heard."""
        index = bisect.bisect_right(self._kept, heard + self._padding, key=lambda voice: voice.heard_start)
        return heard + (self._kept[max(index - 1, 0)].shift or 0)

    def pause_in(self, begin: int, end: int) -> int | None:
        """The middle of the last pause in a range of heard time."""
        pairs = itertools.pairwise(self._around(begin, end))
        middles = ((earlier.heard_end + later.heard_start) // 2 for earlier, later in pairs)
        return max((middle for middle in middles if begin <= middle <= end), default=None)

    def speech_in(self, begin: int, end: int) -> int:
        """How much of a range of heard time is speech."""
        return sum(max(_overlap(voice, begin, end), 0) for voice in self._around(begin, end))

    def place(self, phrases: Sequence[Phrase], begin: int, end: int) -> Iterator[Phrase]:
        """The phrases of a window that was heard in that range, on the recording's speech and cut at long pauses."""
        voices = [voice for voice in self._around(begin, end) if _overlap(voice, begin, end) > 0]
        words = [word for phrase in phrases for word in phrase.words]
        placed = _on_voices(words, voices or self._around(begin, end), end)
        for phrase in phrases:
            own = list(itertools.islice(placed, len(phrase.words)))
            cuts = [at for at in range(1, len(own)) if own[at].start - own[at - 1].end >= _LONG_PAUSE]
            for first, last in itertools.pairwise([0, *cuts, len(own)]):
                part = own[first:last]
                yield Phrase(part[0].start, part[-1].end, part, phrase.source, self.in_recording(begin))

    def _add(self, samples: Samples, probabilities: NDArray[np.float32]) -> list[list[int]]:
        """Returns the starts and ends of the block's speech."""
        edges = np.flatnonzero(np.diff(probabilities > self._threshold, prepend=False, append=False))
        spans: list[list[int]] = (self._scanned + np.minimum(edges * FRAME, len(samples))).reshape(-1, 2).tolist()
        self._audio = np.concatenate([self._audio, samples])
        self._scanned += len(samples)
        return spans

    def _pass_on(self, voice: _Voice | None, limit: int) -> Iterator[Samples]:
        """What has not been heard of a voice and its padding, up to `limit`."""
        if not voice or voice.end - voice.start < _SHORTEST_VOICE:
            return
        begin, end = max(self._done, voice.start - self._padding), min(voice.end + self._padding, limit)
        if voice.shift is None:
            voice.shift = begin - self._heard
            self._kept.append(voice)
        if begin < end:
            self._done, self._heard = end, self._heard + end - begin
            first = self._scanned - len(self._audio)
            yield self._audio[begin - first : end - first]

    def _around(self, begin: int, end: int) -> list[_Voice]:
        """The voices in a range of heard time, and one more on either side."""
        first = bisect.bisect_right(self._kept, begin, key=lambda voice: voice.heard_end)
        last = bisect.bisect_left(self._kept, end, key=lambda voice: voice.heard_start)
        return self._kept[max(first - 1, 0) : last + 1]


def _overlap(voice: _Voice, begin: int, end: int) -> int:
    """With a range of heard time. Below 0, it is the distance between them."""
    return min(voice.heard_end, end) - max(voice.heard_start, begin)


def _on_voices(words: Sequence[TimedWord], voices: Sequence[_Voice], end: int) -> Iterator[TimedWord]:
    """Each word in the recording, inside the voice that has most of it. Their window is heard up to `end`."""
    owner = 0
    for word, following in zip(words, [*(word.start for word in words[1:]), end], strict=True):
        owner = max(range(owner, len(voices)), key=lambda at: _overlap(voices[at], word.start, word.end))
        voice = voices[owner]
        word = replace(word, end=min(word.end + _LINGER, following))
        yield word.between(voice.heard_start, voice.heard_end).moved(voice.shift or 0)
