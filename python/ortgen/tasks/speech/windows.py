"""Cutting audio of any length into windows for Whisper, so that each word is written once.

Windows are cut before any is decoded, so that several can be under way. One that Whisper does not finish is mended
with a further window.
"""

import collections
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from ortgen.media.audio import SAMPLE_RATE, Samples
from ortgen.media.log_mel import WINDOW_SAMPLES
from ortgen.tasks.speech.phrases import TICK, Decoded, Phrase, overshoots, read_phrases, spread
from ortgen.tasks.speech.voices import Voices
from ortgen.tasks.speech.whisper_tokens import WhisperTokens

# Lengths are in samples.
_PAUSE_TICKS = 10
_HALF_PAUSE = _PAUSE_TICKS // 2 * TICK
_CUT_RANGE = 5 * SAMPLE_RATE  # A window ends in the quietest pause of its last five seconds,
_VOICE_CUT_RANGE = 8 * SAMPLE_RATE  # unless the voice detector found one in its last eight.
_SLACK = SAMPLE_RATE // 2  # How far a timestamp may be from the pause that it means.
_RETREAT = 10 * SAMPLE_RATE  # How much is decoded again, at most, in order to resume between two clauses.
_HASTE = 1.5  # How much faster than the rest a last phrase may be.
_SHORTEST_WORD = 3 * TICK
_OVERLAP_WORDS = 3  # What can be said within the slack.
_SILENCE = 1e-3**2  # In power: 60 dB below full scale.

Ticket = TypeVar("Ticket")


class Decoder(Protocol[Ticket]):
    """Works on all the windows that have been begun while it finishes one."""

    def room(self) -> int:
        """How many windows may be under way."""

    def begin(self, samples: Samples) -> Ticket: ...
    def finish(self, ticket: Ticket) -> Decoded: ...
    def cancel(self, ticket: Ticket) -> None: ...


@dataclass(frozen=True)
class _Window:
    start: int
    """In what is heard, which is the recording unless a voice detector has shortened it."""
    samples: Samples
    done: int
    """How much of the recording is done after it."""
    ends_in_pause: bool
    """For certain: the voice detector says so, or the recording ends."""

    @property
    def end(self) -> int:
        return self.start + len(self.samples)


def follow(
    chunks: Iterable[Samples], decoder: Decoder[Ticket], vocabulary: WhisperTokens, voices: Voices | None = None
) -> Iterator[tuple[list[Phrase], int]]:
    """For each window, its phrases and the number of samples done. With `voices`, it takes what they join."""
    windows, ahead, overlap = _cut(chunks, voices), collections.deque[tuple[_Window, Ticket]](), ""

    def begin(window: _Window) -> tuple[_Window, Ticket]:
        sounds = voices.speech_in(window.start, window.end) if voices else (_power(window.samples) > _SILENCE).any()
        return window, decoder.begin(window.samples if sounds else window.samples[:0])

    while True:
        while len(ahead) < decoder.room() and (window := next(windows, None)):
            ahead.append(begin(window))
        if not ahead:
            return
        window, ticket = ahead.popleft()
        phrases, used, is_cut_badly = _settle(window, decoder.finish(ticket), vocabulary, voices)
        placed = _place(_without_overlap(phrases, overlap), window, used, voices)
        if used == len(window.samples):
            overlap = ""
            yield placed, window.done
            continue
        overlap = phrases[-1].text if phrases[-1].breaks_off else ""
        again = [replace(window, start=window.start + used, samples=window.samples[used:])]
        if is_cut_badly:
            if ahead:
                decoder.cancel(ahead[0][1])
            again = _cut_elsewhere(again[0], ahead.popleft()[0] if ahead else next(windows), voices)
        ahead.extendleft(reversed([begin(part) for part in again]))
        yield placed, _progress(window.start + used, voices)


def _progress(heard: int, voices: Voices | None) -> int:
    return voices.progress(heard) if voices else heard


def _cut(chunks: Iterable[Samples], voices: Voices | None) -> Iterator[_Window]:
    pending, start = np.zeros(0, np.float32), 0
    for chunk in chunks:
        pending = np.concatenate([pending, chunk])
        while len(pending) > WINDOW_SAMPLES:
            pause = voices.pause_in(start + WINDOW_SAMPLES - _VOICE_CUT_RANGE, start + WINDOW_SAMPLES) if voices else 0
            length = pause - start if pause else _pause(pending, WINDOW_SAMPLES - _CUT_RANGE, WINDOW_SAMPLES)
            yield _Window(start, pending[:length], _progress(start + length, voices), bool(pause))
            pending, start = pending[length:], start + length
        if voices and not len(chunk):
            yield _Window(start, pending, voices.progress(start + len(pending)), True)
            pending, start = pending[:0], start + len(pending)
    if len(pending):
        yield _Window(start, pending, start + len(pending), True)


def _cut_elsewhere(first: _Window, second: _Window, voices: Voices | None) -> list[_Window]:
    """Two windows as one or, if that is too long, as two with another cut."""
    both = replace(second, start=first.start, samples=np.concatenate([first.samples, second.samples]))
    if len(both.samples) <= WINDOW_SAMPLES:
        return [both]
    middle = len(both.samples) // 2
    cut = _pause(both.samples, middle - _CUT_RANGE, middle + _CUT_RANGE)
    return [
        _Window(both.start, both.samples[:cut], _progress(both.start + cut, voices), False),
        replace(both, start=both.start + cut, samples=both.samples[cut:]),
    ]


def _place(phrases: list[Phrase], window: _Window, used: int, voices: Voices | None) -> list[Phrase]:
    """In the whole recording."""
    placed = []
    for phrase in phrases:
        if phrase.source.boundaries:
            phrase = replace(phrase, start=phrase.words[0].start, end=phrase.words[-1].end)
        if not voices:  # Whisper dates a window's first phrase from its start, however long the silence.
            sounding = _power(window.samples[phrase.start : min(phrase.end, used)]) > _SILENCE
            phrase = replace(phrase, start=phrase.start + (int(sounding.argmax()) * TICK if sounding.any() else 0))
        start, end = min(phrase.start, used), min(phrase.end, used)
        words = (phrase if phrase.source.boundaries else spread(phrase)).words
        words = [word.between(start, end).moved(window.start) for word in words]
        placed.append(Phrase(window.start + start, window.start + end, words, phrase.source, window.start))
    return list(voices.place(placed, window.start, window.start + used)) if voices and placed else placed


def _settle(
    window: _Window, decoded: Decoded, vocabulary: WhisperTokens, voices: Voices | None
) -> tuple[list[Phrase], int, bool]:
    """The phrases to keep, how much of the window they use, and whether the rest needs what follows the window."""
    length, tokens = len(window.samples), decoded.tokens
    closed, unclosed = read_phrases(decoded, vocabulary, length)
    was_said = None  # Whether the last word was. Only alignment tells, and word_timestamps must change no text.
    if closed and not unclosed and decoded.boundaries and (voices or overshoots(tokens, vocabulary, length)):
        last = closed[-1].words[-1]
        if was_said := last.end - last.start >= _SHORTEST_WORD:
            closed[-1] = replace(closed[-1], end=min(closed[-1].end, length))
    if not (window.ends_in_pause or unclosed or was_said) and _may_be_made_up(closed, length, was_said is False):
        return *_stop_early(window.samples, closed[:-1]), True
    # A phrase that ends past the audio has lost its place, and is decoded again too.
    kept = [phrase for phrase in closed if phrase.end <= length + _SLACK]
    if kept and 2 * _SLACK <= kept[-1].end < length - _SLACK:
        # Whisper ends on a lone timestamp if it is done, and otherwise leaves the rest for the next window.
        is_done = tokens[-2] < vocabulary.first_timestamp <= tokens[-1]
        if voices:  # It may be wrong either way.
            is_done = voices.speech_in(window.start + kept[-1].end, window.end) < (3 if is_done else 1) * _SLACK
        if not is_done:
            return *_stop_early(window.samples, kept), False
    return [*closed, *unclosed], length, False


def _may_be_made_up(phrases: list[Phrase], cut: int, is_squeezed: bool) -> bool:
    """Whether the last phrase is suspect, and can be decoded again from the end of a clause.

    Whisper may finish a cut sentence from what it expects. The added words need time, so alignment squeezes them to
    nothing, and the phrase ends beyond the cut or is much faster than those before it. A false alarm costs only time.
    """
    earliest = max(cut - _RETREAT, 2 * _SLACK)
    if len(phrases) < 2 or phrases[-2].breaks_off or not earliest <= phrases[-2].end < cut - _SLACK:
        return False
    return is_squeezed or phrases[-1].end > cut + _HALF_PAUSE or _pace(phrases[-1:]) > _HASTE * _pace(phrases[:-1])


def _pace(phrases: list[Phrase]) -> float:
    """In characters a sample."""
    return sum(len(one.text) for one in phrases) / max(sum(one.end - one.start for one in phrases), 1)


def _stop_early(window: Samples, phrases: list[Phrase]) -> tuple[list[Phrase], int]:
    """Inside a clause, a timestamp may be a word off. So this goes back to the end of one, or else errs early."""
    earliest = max(phrases[-1].end - _RETREAT, min(len(window) // 2, phrases[-1].end), 2 * _SLACK)
    ends = [count for count, one in enumerate(phrases, 1) if one.end >= earliest and not one.breaks_off]
    kept = phrases[: ends[-1]] if ends else phrases
    stop = _pause(window, kept[-1].end - _SLACK, kept[-1].end + (_SLACK if ends else 0))
    return kept, max(stop, kept[-1].start)


def _without_overlap(phrases: list[Phrase], earlier: str) -> list[Phrase]:
    """Drops the opening words that `earlier` ends with."""

    def bare(words: Iterable[str]) -> list[str]:
        return ["".join(filter(str.isalnum, word.casefold())) for word in words]

    said, words = bare(earlier.split()), phrases[0].words if phrases else []
    for count in range(min(_OVERLAP_WORDS, len(said), len(words)), 0, -1):
        if said[-count:] == bare(word.text for word in words[:count]):
            return [replace(phrases[0], words=words[count:]), *phrases[1:]] if words[count:] else phrases[1:]
    return phrases


def _power(samples: Samples) -> NDArray[np.float64]:
    """Of each whole tick, without any constant offset."""
    ticks = samples[: len(samples) // TICK * TICK].reshape(-1, TICK)
    power: NDArray[np.float64] = ticks.var(axis=1, dtype=np.float64)
    return power


def _pause(samples: Samples, begin: int, end: int) -> int:
    """The middle of the quietest fifth of a second in a range; the last of equals."""
    sums = np.convolve(_power(samples[begin:end]), np.ones(_PAUSE_TICKS), "valid")
    return begin + (len(sums) - 1 - int(sums[::-1].argmin())) * TICK + _HALF_PAUSE
