"""Cutting audio of any length into windows for Whisper, so that each word falls whole in one of them."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ortgen.api.log_mel import WINDOW_SAMPLES
from ortgen.loading.audio import SAMPLE_RATE, Samples

# Lengths are in samples.
_TICK = SAMPLE_RATE // 50  # One step of a timestamp.
_PAUSE_TICKS = 10
_CUT_RANGE = 5 * SAMPLE_RATE  # A window ends in the quietest pause of its last five seconds.
_SLACK = SAMPLE_RATE // 2  # How far a timestamp may be from the pause that it means.
_SILENCE = 1e-3**2  # In power: 60 dB below full scale.


@dataclass(frozen=True)
class Phrase:
    """Text tokens, between two sample numbers."""

    start: int
    end: int
    tokens: list[int]


def follow(
    blocks: Iterator[Samples], hear: Callable[[Samples], list[int]], first_timestamp: int
) -> Iterator[tuple[list[Phrase], int]]:
    """For each window, its phrases and the number of samples done. Holds about one window of audio at a time."""
    pending, done = np.zeros(0, np.float32), 0
    while len(pending := _fill(pending, blocks)):
        is_last = len(pending) <= WINDOW_SAMPLES
        window = pending if is_last else pending[: _pause(pending, WINDOW_SAMPLES - _CUT_RANGE, WINDOW_SAMPLES)]
        power = _power(window)
        tokens = hear(window) if power.max(initial=0) > _SILENCE else []
        phrases, used = _settle(window, tokens, first_timestamp)
        yield [Phrase(done + one.start, done + min(one.end, used), one.tokens) for one in phrases], done + used
        pending, done = pending[used:], done + used


def _fill(pending: Samples, blocks: Iterator[Samples]) -> Samples:
    """More than a window, unless the audio ends first."""
    parts, length = [pending], len(pending)
    while length <= WINDOW_SAMPLES and (block := next(blocks, None)) is not None:
        parts.append(block)
        length += len(block)
    return np.concatenate(parts)


def _settle(window: Samples, tokens: list[int], first_timestamp: int) -> tuple[list[Phrase], int]:
    """The phrases to keep, and where the next window begins."""
    closed, unclosed = _parse(tokens, first_timestamp, len(window))
    if closed and _SLACK < closed[-1].end < len(window) - _SLACK:
        # Whisper may stop before the window does, and leave the rest for the next one.
        stop = _pause(window, closed[-1].end - _SLACK, closed[-1].end + _SLACK)
        left_more = tokens[-1] < first_timestamp or tokens[-2] >= first_timestamp
        if left_more and stop > closed[-1].start:
            return closed, stop
    return [*closed, *unclosed], len(window)


def _parse(tokens: list[int], first_timestamp: int, length: int) -> tuple[list[Phrase], list[Phrase]]:
    """The phrases that a timestamp closes, and the last one if none does. Those past `length` are made up."""
    closed: list[Phrase] = []
    start, text = 0, []
    for is_time, run in itertools.groupby(tokens, lambda token: token >= first_timestamp):
        if not is_time:
            text = list(run)
            continue
        times = [min((token - first_timestamp) * _TICK, length) for token in run]
        if text and start < length:
            closed.append(Phrase(start, times[0], text))
        start, text = times[-1], []
    return closed, [Phrase(start, length, text)] if text and start < length else []


def _power(samples: Samples) -> NDArray[np.float64]:
    """Of each whole tick, without any constant offset."""
    power: NDArray[np.float64] = (
        samples[: len(samples) // _TICK * _TICK].reshape(-1, _TICK).var(axis=1, dtype=np.float64)
    )
    return power


def _pause(samples: Samples, begin: int, end: int) -> int:
    """The middle of the quietest fifth of a second in a range; the last of equals."""
    sums = np.convolve(_power(samples[begin:end]), np.ones(_PAUSE_TICKS), "valid")
    return begin + (len(sums) - 1 - int(sums[::-1].argmin()) + _PAUSE_TICKS // 2) * _TICK
