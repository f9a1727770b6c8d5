"""What a `Transcriber` returns, and its forms as text."""

import dataclasses
import html
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from ortgen._arguments import whole_number
from ortgen.tasks.speech.cues import LINE_LENGTH, Timed, cut_into_cues

MAX_LINE_LENGTH = 200
# How players' markup begins in SubRip: <i>, {\an8} and \N.
_SRT_MARKUP = re.compile(r"<(?=.*>)|\{(?=.*\})|\\(?=[Nnh])", re.DOTALL)


@dataclass(frozen=True)
class Word:
    """A word with its punctuation. In a script that has no spaces, it is a token's worth of characters."""

    start: float
    """In seconds, like `end`."""
    end: float
    text: str
    probability: float
    """The mean of its tokens' probabilities."""


@dataclass(frozen=True)
class Segment:
    """A phrase or a sentence. Two are equal if their times and text are."""

    start: float
    """In seconds, like `end`."""
    end: float
    text: str
    words: list[Word] = field(default_factory=list, compare=False, repr=False)
    """Empty unless word timestamps were asked for."""
    avg_logprob: float = field(default=0.0, compare=False)
    """Whisper's confidence: the mean of `logprobs`. Below -1, the text is doubtful."""
    no_speech_prob: float = field(default=0.0, compare=False)
    """How likely Whisper finds it that the segment's window has no speech."""
    tokens: list[int] = field(default_factory=list, compare=False, repr=False)
    logprobs: list[float] = field(default_factory=list, compare=False, repr=False)
    """One for each token."""
    temperature: float = field(default=0.0, compare=False, repr=False)
    """At which its window was decoded in the end."""
    window_start: float = field(default=0.0, compare=False, repr=False)
    """In seconds."""


@dataclass(frozen=True)
class Transcript:
    """The speech in one recording."""

    text: str
    language: str | None
    """The code of the spoken language, such as "en". None if it was not given and nothing was said."""
    segments: list[Segment]
    duration: float
    """Of the audio, in seconds."""

    def to_srt(self, line_length: int | None = LINE_LENGTH) -> str:
        """SubRip subtitles, cut to two lines of `line_length` characters. With None, each segment is one cue."""
        cues = (_write(cue, ",", _escape_srt) for cue in self._cues(line_length))
        return "".join(f"{number}\n{cue}" for number, cue in enumerate(cues, 1))

    def to_vtt(self, line_length: int | None = LINE_LENGTH) -> str:
        """WebVTT subtitles, likewise."""
        cues = (_write(cue, ".", lambda text: html.escape(text, quote=False)) for cue in self._cues(line_length))
        return "WEBVTT\n\n" + "".join(cues)

    def to_json(self) -> str:
        """Every field, as one line."""
        return json.dumps(dataclasses.asdict(self), ensure_ascii=False)

    def _cues(self, line_length: int | None) -> list[Timed]:
        if line_length is not None:
            whole_number("line_length", line_length, 1, MAX_LINE_LENGTH)
        parts = ((_timed(segment), [_timed(word) for word in segment.words]) for segment in self.segments)
        return cut_into_cues(parts, line_length)


def _timed(part: Segment | Word) -> Timed:
    return Timed(part.start, part.end, part.text)


def _write(cue: Timed, point: str, escape: Callable[[str], str]) -> str:
    return f"{_clock(cue.start, point)} --> {_clock(cue.end, point)}\n{escape(cue.text)}\n\n"


def _escape_srt(text: str) -> str:
    """SubRip has no escapes, so an invisible character breaks up what would be markup."""
    return _SRT_MARKUP.sub("\\g<0>\N{WORD JOINER}", re.sub("-{2,}>", "->", text))


def _clock(time: float, point: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{milliseconds:03}"
