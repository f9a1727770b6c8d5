"""Cutting segments into subtitles that can be read at a glance."""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ortgen.tasks.speech.phrases import UNSPACED

LINE_LENGTH = 42
_MAX_SECONDS = 7
_LONG_PAUSE = 0.8  # No cue stays on over one.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# Where a line may break: at a space, or before a letter of a script that has none.
_BREAKS = re.compile(rf"(?= )|(?<=[^ (\[“「『\uff08])(?=[{UNSPACED}])(?=[^\W\d_ー])")
_SENTENCE_END = re.compile(r"[.?!…。\uff1f\uff01]\W*$")
_CLAUSE_END = re.compile(r"[,;:—、\uff0c\uff1b\uff1a]\W*$")
# What a cut costs. Each cue costs 1, and up to 1 more as it fills, which evens their lengths.
_SENTENCE_CUT, _CLAUSE_CUT, _OTHER_CUT = -0.3, 0.2, 0.8


class Timed(NamedTuple):
    """Text between two times, in seconds."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class _Piece:
    """What no line break may cut, with any space before it."""

    start: float
    end: float
    text: str
    width: int
    cut_cost: float
    """Of ending a line or a cue after it."""


def cut_into_cues(segments: Iterable[tuple[Timed, Sequence[Timed]]], line_length: int | None) -> list[Timed]:
    """Cues of one or two lines, for segments and their words.

    With words, cues follow sentences and pauses, not segments. Without, a cut's time is estimated from the text.
    """
    cues, run = list[Timed](), list[_Piece]()
    for segment, words in segments:
        segment = segment._replace(text=_plain(segment.text))
        if line_length is None or not segment.text:
            cues.append(segment)
        elif not words:
            cues += _cut(_pieces(segment, ()), line_length, math.inf)
        else:
            run += _pieces(segment, words)
    if line_length and run:
        pauses = [at for at in range(1, len(run)) if run[at].start - run[at - 1].end >= _LONG_PAUSE]
        for first, end in itertools.pairwise([0, *pauses, len(run)]):
            cues += _cut(run[first:end], line_length, _MAX_SECONDS)
    return sorted(cues, key=lambda cue: cue.start)


def _cut(pieces: Sequence[_Piece], line_length: int, max_seconds: float) -> list[Timed]:
    # For each number of pieces: the least cost of making cues of them, where the last cue begins, and its lines.
    best: list[tuple[float, int, str]] = [(0, 0, "")]
    for end in range(1, len(pieces) + 1):
        choices = []
        for first in range(end - 1, -1, -1):
            cue = pieces[first:end]
            lines = _lines(cue, line_length)
            if len(cue) > 1 and (not lines or cue[-1].end - cue[0].start > max_seconds):
                break
            cost = 1 + (_width(cue) / (2 * line_length)) ** 2 + cue[-1].cut_cost
            choices.append((best[first][0] + cost, first, lines or _text(cue)))
        best.append(min(choices))
    cues, end = [], len(pieces)
    while end:
        _, first, lines = best[end]
        cues.append(Timed(pieces[first].start, pieces[end - 1].end, lines))
        end = first
    return cues[::-1]


def _plain(text: str) -> str:
    """On one line, as a blank line would end the cue."""
    return " ".join(_CONTROL_CHARACTERS.sub(" ", text).split())


def _pieces(segment: Timed, words: Sequence[Timed]) -> list[_Piece]:
    texts = [text for text in _BREAKS.split(segment.text) if text]
    if not re.match(f"[{UNSPACED}]", texts[0]):  # It may be joined to the segment before.
        texts[0] = f" {texts[0]}"
    letters = [time for word in words for time in _letter_times(word)]
    counts = [0, *itertools.accumulate(len(text.strip()) for text in texts)]
    if len(letters) != counts[-1]:  # There are no words, or the text has been edited since.
        letters = _letter_times(segment)
    letters[0] = (segment.start, letters[0][1])
    letters[-1] = (letters[-1][0], segment.end)
    return [
        _Piece(letters[first][0], letters[end - 1][1], text, sum(map(_columns, text)), _cut_cost(text))
        for text, (first, end) in zip(texts, itertools.pairwise(counts), strict=True)
    ]


def _letter_times(timed: Timed) -> list[tuple[float, float]]:
    count = len(_plain(timed.text).replace(" ", ""))
    return list(
        itertools.pairwise(timed.start + (timed.end - timed.start) * at / max(count, 1) for at in range(count + 1))
    )


def _columns(character: str) -> int:
    return 0 if unicodedata.category(character) == "Mn" else 1 + (unicodedata.east_asian_width(character) in "WF")


def _width(pieces: Sequence[_Piece]) -> int:
    return sum(piece.width for piece in pieces) - pieces[0].text.startswith(" ")


def _text(pieces: Sequence[_Piece]) -> str:
    return "".join(piece.text for piece in pieces).strip()


def _cut_cost(text: str) -> float:
    return _SENTENCE_CUT if _SENTENCE_END.search(text) else _CLAUSE_CUT if _CLAUSE_END.search(text) else _OTHER_CUT


def _lines(pieces: Sequence[_Piece], length: int) -> str | None:
    """One line, or two that are even or meet at punctuation. None if two are not enough."""
    if (total := _width(pieces)) <= length:
        return _text(pieces)
    tops = itertools.accumulate((piece.width for piece in pieces[1:-1]), initial=_width(pieces[:1]))
    costs = [
        (abs(2 * top - total) / length + pieces[at - 1].cut_cost, at)
        for at, top in zip(range(1, len(pieces)), tops, strict=False)
        if max(top, total - top - pieces[at].text.startswith(" ")) <= length
    ]
    return f"{_text(pieces[: min(costs)[1]])}\n{_text(pieces[min(costs)[1] :])}" if costs else None
