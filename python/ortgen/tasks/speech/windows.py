"""Cutting audio of any length into windows for Whisper, so that each word is written once."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ortgen.media.audio import SAMPLE_RATE, Samples
from ortgen.media.log_mel import WINDOW_SAMPLES
from ortgen.tasks.speech.whisper_tokens import WhisperTokens

# Lengths are in samples.
_TICK = SAMPLE_RATE // 50  # One step of a timestamp.
_PAUSE_TICKS = 10
_HALF_PAUSE = _PAUSE_TICKS // 2 * _TICK
_CUT_RANGE = 5 * SAMPLE_RATE  # A window ends in the quietest pause of its last five seconds.
_SLACK = SAMPLE_RATE // 2  # How far a timestamp may be from the pause that it means.
_RETREAT = 10 * SAMPLE_RATE  # How much is decoded again, at most, in order to resume between two clauses.
_HASTE = 1.5  # How much faster than the rest a last phrase may be.
_OVERLAP_WORDS = 3  # What can be said within the slack.
_SILENCE = 1e-3**2  # In power: 60 dB below full scale.


@dataclass(frozen=True)
class Phrase:
    """Text, with any space before it, between two sample numbers."""

    start: int
    end: int
    text: str

    @property
    def breaks_off(self) -> bool:
        """Whether it ends inside a clause, where there may be no pause."""
        return self.text[-1].isalnum()


def follow(
    chunks: Iterator[Samples], decode: Callable[[Samples], list[int]], vocabulary: WhisperTokens
) -> Iterator[tuple[list[Phrase], int]]:
    """For each window, its phrases and the number of samples done. Holds about one window of audio at a time."""
    pending, done, overlap = np.zeros(0, np.float32), 0, ""
    while len(pending := _fill(pending, chunks)):
        is_last = len(pending) <= WINDOW_SAMPLES
        window = pending if is_last else pending[: _pause(pending, WINDOW_SAMPLES - _CUT_RANGE, WINDOW_SAMPLES)]
        tokens = decode(window) if _power(window).max(initial=0) > _SILENCE else []
        phrases, used = _settle(window, tokens, vocabulary, is_last=is_last)
        placed = [_place(phrase, window[:used], done) for phrase in phrases]
        yield _without_overlap(placed, overlap), done + used
        overlap = phrases[-1].text if used < len(window) and phrases[-1].breaks_off else ""
        pending, done = pending[used:], done + used


def _fill(pending: Samples, chunks: Iterator[Samples]) -> Samples:
    """More than a window, unless the audio ends first."""
    parts, length = [pending], len(pending)
    while length <= WINDOW_SAMPLES and (chunk := next(chunks, None)) is not None:
        parts.append(chunk)
        length += len(chunk)
    return np.concatenate(parts)


def _place(phrase: Phrase, window: Samples, offset: int) -> Phrase:
    """In the whole recording. Whisper dates a window's first phrase from its start, however long the silence."""
    sounding = _power(window[phrase.start : phrase.end]) > _SILENCE
    start = phrase.start + (int(sounding.argmax()) * _TICK if sounding.any() else 0)
    return Phrase(offset + start, offset + min(phrase.end, len(window)), phrase.text)


def _settle(
    window: Samples, tokens: list[int], vocabulary: WhisperTokens, *, is_last: bool
) -> tuple[list[Phrase], int]:
    """The phrases to keep, and where the next window begins."""
    closed, unclosed = _parse(tokens, vocabulary, len(window))
    # Whisper ends on a lone timestamp if it is done, and otherwise leaves the rest for the next window.
    if closed and not tokens[-2] < vocabulary.first_timestamp <= tokens[-1]:
        # A phrase that ends past the audio has lost its place, and is decoded again too.
        kept = [phrase for phrase in closed if phrase.end <= len(window) + _SLACK]
        if kept and 2 * _SLACK <= kept[-1].end < len(window) - _SLACK:
            return _stop_early(window, kept)
    if not is_last and not unclosed and _may_be_made_up(closed, len(window)):
        return _stop_early(window, closed[:-1])
    return [*closed, *unclosed], len(window)


def _may_be_made_up(phrases: list[Phrase], cut: int) -> bool:
    """Whether the last phrase is suspect, and can be decoded again from the end of a clause.

    Whisper may finish a cut sentence from what it expects. The added words need time, so the phrase then either ends
    beyond the pause that was cut, or is much faster than those before it. A false alarm costs only time.
    """
    if len(phrases) < 2 or phrases[-2].breaks_off or not cut - _RETREAT <= phrases[-2].end < cut - _SLACK:
        return False
    return phrases[-1].end > cut + _HALF_PAUSE or _pace(phrases[-1:]) > _HASTE * _pace(phrases[:-1])


def _pace(phrases: list[Phrase]) -> float:
    """In characters a sample."""
    return sum(len(one.text) for one in phrases) / max(sum(one.end - one.start for one in phrases), 1)


def _stop_early(window: Samples, phrases: list[Phrase]) -> tuple[list[Phrase], int]:
    """Inside a clause, a timestamp may be a word off. So this goes back to the end of one, or else errs early."""
    earliest = max(phrases[-1].end - _RETREAT, min(len(window) // 2, phrases[-1].end))
    ends = [count for count, one in enumerate(phrases, 1) if one.end >= earliest and not one.breaks_off]
    kept = phrases[: ends[-1]] if ends else phrases
    stop = _pause(window, kept[-1].end - _SLACK, kept[-1].end + (_SLACK if ends else 0))
    return kept, max(stop, kept[-1].start)


def _without_overlap(phrases: list[Phrase], earlier: str) -> list[Phrase]:
    """Drops the opening words that `earlier` ends with."""

    def bare(words: list[str]) -> list[str]:
        return ["".join(filter(str.isalnum, word.casefold())) for word in words]

    said, words = bare(earlier.split()), phrases[0].text.split() if phrases else []
    for count in range(min(_OVERLAP_WORDS, len(said), len(words)), 0, -1):
        if said[-count:] == bare(words[:count]):
            rest = "".join(f" {word}" for word in words[count:])
            return [replace(phrases[0], text=rest), *phrases[1:]] if rest else phrases[1:]
    return phrases


def _parse(tokens: list[int], vocabulary: WhisperTokens, length: int) -> tuple[list[Phrase], list[Phrase]]:
    """The phrases that a timestamp closes, and the last one if none does. Any that start past `length` are made up."""
    closed: list[Phrase] = []
    start, text = 0, ""
    for is_time, run in itertools.groupby(tokens, lambda token: token >= vocabulary.first_timestamp):
        if not is_time:
            text = vocabulary.text(list(run)).rstrip()
            continue
        times = [(token - vocabulary.first_timestamp) * _TICK for token in run]
        if text and start < length:
            closed.append(Phrase(start, times[0], text))
        start, text = times[-1], ""
    return closed, [Phrase(start, length, text)] if text and start < length else []


def _power(samples: Samples) -> NDArray[np.float64]:
    """Of each whole tick, without any constant offset."""
    ticks = samples[: len(samples) // _TICK * _TICK].reshape(-1, _TICK)
    power: NDArray[np.float64] = ticks.var(axis=1, dtype=np.float64)
    return power


def _pause(samples: Samples, begin: int, end: int) -> int:
    """The middle of the quietest fifth of a second in a range; the last of equals."""
    sums = np.convolve(_power(samples[begin:end]), np.ones(_PAUSE_TICKS), "valid")
    return begin + (len(sums) - 1 - int(sums[::-1].argmin())) * _TICK + _HALF_PAUSE
