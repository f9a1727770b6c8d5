"""Whisper's tokens for one window, read as phrases of words. Times are sample numbers."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ortgen.media.audio import SAMPLE_RATE
from ortgen.tasks.speech.whisper_tokens import WhisperTokens

TICK = SAMPLE_RATE // 50
"""One step of a timestamp, and one position of the encoder."""
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff01-\uff9f\U00020000-\U0003ffff"
"""For a regex's set: the scripts that have no spaces between words, from Thai to Chinese, and their punctuation."""

_UNSPACED = re.compile(f"[{UNSPACED}]")
# Alignment gives a pause to the token that follows it. No word takes longer than this to say.
_WORD_SAMPLES, _LETTER_SAMPLES = SAMPLE_RATE // 2, SAMPLE_RATE // 10


@dataclass(frozen=True)
class Decoded:
    """What Whisper wrote for a window. It has no tokens if there was no speech."""

    tokens: Sequence[int] = ()
    logprobs: Sequence[float] = ()
    no_speech_prob: float = 0.0
    temperature: float = 0.0
    boundaries: Sequence[int] | None = None
    """If it was aligned: where each text token starts, and where the last one ends."""


@dataclass(frozen=True)
class TimedWord:
    """With any space before it, and its punctuation."""

    start: int
    end: int
    text: str
    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]

    def between(self, earliest: int, latest: int) -> Self:
        """Moved or shortened to lie there."""
        return replace(self, start=min(max(self.start, earliest), latest), end=min(max(self.end, earliest), latest))

    def moved(self, shift: int) -> Self:
        return replace(self, start=self.start + shift, end=self.end + shift)


@dataclass(frozen=True)
class Phrase:
    """What lies between two timestamps: one word or more."""

    start: int
    end: int
    words: Sequence[TimedWord]
    source: Decoded
    seek: int = 0
    """Where its window begins."""

    @property
    def text(self) -> str:
        return "".join(word.text for word in self.words)

    @property
    def breaks_off(self) -> bool:
        """Whether it ends inside a clause, where there may be no pause."""
        return self.text[-1].isalnum()


def overshoots(tokens: Sequence[int], vocabulary: WhisperTokens, length: int) -> bool:
    """Whether a timestamp lies more than a tenth of a second past the window's `length`."""
    return (max(tokens) - vocabulary.first_timestamp) * TICK > length + SAMPLE_RATE // 10


def read_phrases(decoded: Decoded, vocabulary: WhisperTokens, length: int) -> tuple[list[Phrase], list[Phrase]]:
    """The phrases that a timestamp closes, and the last one if none does. Any that start past `length` are made up."""
    closed: list[Phrase] = []
    start, words, text_tokens = 0, list[TimedWord](), 0
    pairs = zip(decoded.tokens, decoded.logprobs, strict=True)
    for is_time, run in itertools.groupby(pairs, lambda pair: pair[0] >= vocabulary.first_timestamp):
        tokens, logprobs = zip(*run, strict=True)
        if not is_time:
            times = decoded.boundaries[text_tokens:] if decoded.boundaries else [0] * (len(tokens) + 1)
            words, text_tokens = _words(vocabulary.pieces(tokens), tokens, logprobs, times), text_tokens + len(tokens)
            continue
        times = [(token - vocabulary.first_timestamp) * TICK for token in tokens]
        if words and start < length:
            closed.append(Phrase(start, times[0], words, decoded))
        start, words = times[-1], []
    return closed, [Phrase(start, length, words, decoded)] if words and start < length else []


def _words(
    pieces: Sequence[str], tokens: tuple[int, ...], logprobs: tuple[float, ...], times: Sequence[int]
) -> list[TimedWord]:
    """`pieces` are the tokens' texts. A word's time leaves out its punctuation, which stands for the pause."""
    words: list[TimedWord] = []
    for first, end in itertools.pairwise(_word_starts(pieces)):
        text = "".join(pieces[first:end])
        spoken = [at for at in range(first, end) if not pieces[at].strip() or any(map(str.isalnum, pieces[at]))]
        start, stop = (times[spoken[0]], times[spoken[-1] + 1]) if spoken else (times[first], times[end])
        start = max(start, stop - _WORD_SAMPLES - _LETTER_SAMPLES * len(text.strip().encode()))
        words.append(TimedWord(start, stop, text.rstrip(), tokens[first:end], logprobs[first:end]))
    return words


def _word_starts(pieces: Sequence[str]) -> list[int]:
    """Each word's first token, and then the number of tokens. Empty if there is no text."""
    starts: list[int] = []
    last, following = "", 0  # The last character that shows, and the token after it.
    for index, piece in enumerate(pieces):
        if not piece.strip():  # A space, or the first bytes of a character.
            continue
        text = "".join(pieces[following : index + 1])
        if not starts or text[0].isspace() or (text[0].isalnum() and _UNSPACED.search(last + text[0])):
            starts.append(following)
        last, following = piece[-1], index + 1
    return [*starts, len(pieces)] if starts else []


def spread(phrase: Phrase) -> Phrase:
    """For want of alignment: each word gets a share of the phrase's time, by its length."""
    lengths = [0, *itertools.accumulate(len(word.text) for word in phrase.words)]
    times = itertools.pairwise(phrase.start + (phrase.end - phrase.start) * at // lengths[-1] for at in lengths)
    words = [replace(word, start=start, end=end) for word, (start, end) in zip(phrase.words, times, strict=True)]
    return replace(phrase, words=words)
