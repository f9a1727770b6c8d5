"""What a `Transcriber` returns, and its forms as text."""

import dataclasses
import html
import json
import re
from collections.abc import Callable
from dataclasses import dataclass

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# How players' markup begins in SubRip: <i>, {\an8} and \N.
_SRT_MARKUP = re.compile(r"<(?=.*>)|\{(?=.*\})|\\(?=[Nnh])")


@dataclass(frozen=True)
class Segment:
    """A phrase or a sentence."""

    start: float
    """In seconds, like `end`."""
    end: float
    text: str


@dataclass(frozen=True)
class Transcript:
    """The speech in one recording."""

    text: str
    language: str | None
    """The code of the spoken language, such as "en". None if it was not given and nothing was said."""
    segments: list[Segment]
    duration: float
    """Of the audio, in seconds."""

    def to_srt(self) -> str:
        """The segments as SubRip subtitles."""
        cues = (_cue(segment, ",", _escape_srt) for segment in self.segments)
        return "".join(f"{number}\n{cue}" for number, cue in enumerate(cues, 1))

    def to_vtt(self) -> str:
        """The segments as WebVTT subtitles."""
        cues = (_cue(segment, ".", lambda text: html.escape(text, quote=False)) for segment in self.segments)
        return "WEBVTT\n\n" + "".join(cues)

    def to_json(self) -> str:
        """Every field, as one line."""
        return json.dumps(dataclasses.asdict(self), ensure_ascii=False)


def _cue(segment: Segment, point: str, escape: Callable[[str], str]) -> str:
    text = " ".join(_CONTROL_CHARACTERS.sub(" ", segment.text).split())  # A blank line would end the cue.
    return f"{_clock(segment.start, point)} --> {_clock(segment.end, point)}\n{escape(text)}\n\n"


def _escape_srt(text: str) -> str:
    """SubRip has no escapes, so an invisible character breaks up what would be markup."""
    return _SRT_MARKUP.sub("\\g<0>\N{WORD JOINER}", re.sub("-{2,}>", "->", text))


def _clock(time: float, point: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{point}{milliseconds:03}"
