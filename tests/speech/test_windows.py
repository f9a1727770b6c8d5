"""Cutting long audio into windows, with decoders whose right answers are known."""

import re
from dataclasses import replace

import numpy as np
import pytest

from ortgen.model.voice_detector import VoiceDetector
from ortgen.tasks.speech.phrases import Decoded
from ortgen.tasks.speech.voices import VadOptions, Voices
from ortgen.tasks.speech.windows import follow
from support.whisper import RATE


class Numbers:
    """A vocabulary whose token n is the word n. Every seventh ends a sentence, if `sentences` is set."""

    first_timestamp = 1000

    def __init__(self, sentences):
        self._sentences = sentences

    def pieces(self, tokens):
        return [f" {n}{'.' if self._sentences and n % 7 == 0 else ''}" for n in tokens]


class Immediate:
    """Makes a decoder of a function from samples to tokens."""

    def __init__(self, decode, room=3):
        self._decode, self.room = decode, lambda: room

    def begin(self, samples):
        return samples

    def cancel(self, samples):
        pass

    def finish(self, samples):
        tokens = self._decode(samples) if len(samples) else []
        return Decoded(tokens, [0.0] * len(tokens))


def speak(count):
    """Word n is a square wave of 0.4 s whose level says n, then a pause."""
    for n in range(1, count + 1):
        yield np.concatenate([np.resize(np.float32([1, -1]), 6400) * np.float32(0.1 + n / 1000), np.zeros(4000, "f4")])


def ideal_decoder(lateness, keeps):
    """Decodes whole words only, in phrases of 7 with timestamps `lateness` ticks off; stops after `keeps`."""

    def decode(window):
        edges = np.flatnonzero(np.diff(np.r_[0, window != 0, 0])).reshape(-1, 2)
        words = [(round((abs(window[start]) - 0.1) * 1000), end) for start, end in edges if end - start == 6400]
        tokens = [1000]
        for index, (n, end) in enumerate(words, 1):
            tokens.append(n)
            if n % 7 == 0 or index == len(words):
                tokens += [1000 + end // 320 + lateness] * 2
                if keeps <= index < len(words):
                    return tokens
        return tokens[:-1]

    return decode


@pytest.mark.parametrize("sentences", [True, False])
@pytest.mark.parametrize(("lateness", "keeps"), [(0, 99), (0, 30), (12, 30), (-8, 30), (5, 3)])
def test_each_word_is_written_once(sentences, lateness, keeps):
    phrases = [
        phrase
        for found, _ in follow(speak(200), Immediate(ideal_decoder(lateness, keeps)), Numbers(sentences))
        for phrase in found
    ]
    assert [int(word) for word in re.findall(r"\d+", "".join(p.text for p in phrases))] == list(range(1, 201))


@pytest.mark.parametrize(("added", "late"), [(1, True), (3, False)])
@pytest.mark.parametrize("room", [1, 3])
def test_words_that_are_made_up_at_a_cut_are_not_doubled(added, late, room):
    honest = ideal_decoder(0, 99)

    def decode(window):
        *tokens, word, end = honest(window)
        guessed = [] if word % 7 == 0 or word == 200 else list(range(word + 1, word + 1 + added))
        return [*tokens, word, *guessed, 1000 + len(window) // 320 + 10 if guessed and late else end]

    text = "".join(
        phrase.text for found, _ in follow(speak(200), Immediate(decode, room), Numbers(True)) for phrase in found
    )
    assert [int(word) for word in re.findall(r"\d+", text)] == list(range(1, 201))


def test_a_phrase_starts_after_the_silence_before_it():
    [([phrase], _)] = follow(
        iter([np.zeros(18 * RATE, "f4"), *speak(5)]), Immediate(ideal_decoder(0, 99)), Numbers(True)
    )
    assert (phrase.start, phrase.text) == (18 * RATE, " 1 2 3 4 5")


def with_pauses(pauses):
    """Sentences of seven words, each after its pause, and each word's first sample."""
    parts, words = [], speak(7 * len(pauses))
    for seconds in pauses:
        parts += [np.zeros(round(seconds * RATE), "f4"), *(next(words) for _ in range(7))]
    audio = np.concatenate(parts)
    return audio, np.flatnonzero(np.diff(audio != 0, prepend=False))[::2]


class Aligning(Immediate):
    """Aligns as Whisper does: a word takes in the pause before it, and one that is made up gets no time."""

    def finish(self, samples):
        ends = np.flatnonzero(np.diff(samples != 0, prepend=False, append=False))[1::2]
        return replace(super().finish(samples), boundaries=[0, *ends.tolist(), *[ends[-1]] * 3] if len(ends) else None)


@pytest.mark.parametrize("added", [0, 2])
def test_alignment_tells_a_late_timestamp_from_words_that_are_made_up(added):
    def decode(window):
        heard.append(window)
        *tokens, word, _ = ideal_decoder(0, 99)(window)
        guessed = [] if word % 7 == 0 or word == 200 else range(word + 1, word + 1 + added)
        return [*tokens, word, *guessed, 1000 + len(window) // 320 + 60]

    heard = []
    text = "".join(phrase.text for found, _ in follow(speak(200), Aligning(decode), Numbers(True)) for phrase in found)
    assert [int(word) for word in re.findall(r"\d+", text)] == list(range(1, 201))
    assert (len(heard) == 5) == (not added)  # With nothing made up, nothing is heard twice.


@pytest.mark.parametrize(("aligned", "keeps"), [(True, 99), (True, 14), (False, 99)])
@pytest.mark.parametrize("options", [{}, {"padding": 0.1, "min_silence": 0.1}, {"padding": 1.5}], ids=str)
def test_with_a_voice_detector_each_word_is_written_once_and_in_its_place(detector, aligned, keeps, options):
    audio, starts = with_pauses([70, 0, 0, 3, 0, 0, 0, 0, 0, 0, 0, 0, 8.9, 250, 0, 2.5, 20, 0])
    audio = np.concatenate([3 * audio, np.zeros(40 * RATE, "f4")])
    decode = ideal_decoder(0, keeps)
    heard = []
    decoder = (Aligning if aligned else Immediate)(lambda samples: heard.append(len(samples)) or decode(samples / 3))
    voices = Voices(VadOptions(**options), aligned=aligned)
    chunks = voices.join(VoiceDetector(detector, 2).scan(iter(np.array_split(audio, 99))))
    found, done = zip(*follow(chunks, decoder, Numbers(True), voices), strict=True)
    phrases = [phrase for some in found for phrase in some]
    words = [word for phrase in phrases for word in phrase.words]
    assert [word.tokens for word in words] == [(n,) for n in range(1, len(starts) + 1)]
    assert abs(np.array([word.start for word in words]) - starts).max() < (0.3 if aligned else 1.6) * RATE
    assert all(
        audio[time - RATE // 3 : time + RATE // 3].any() for one in phrases for time in range(one.start, one.end, 999)
    )
    assert (list(done), done[-1]) == (sorted(done), len(audio))
    assert any(starts[90] + 100 * RATE < one < starts[91] - 5 * RATE for one in done)  # In the longest pause.
    assert sum(heard) < len(audio) / 2


def test_speech_that_whisper_skips_at_the_end_is_decoded_again(detector):
    def lazy(samples):
        tokens = ideal_decoder(0, 7)(samples / 3)
        return tokens[:-1] if tokens[-1] == tokens[-2] else tokens  # It claims to be done.

    voices = Voices(VadOptions(), aligned=False)
    chunks = voices.join(VoiceDetector(detector, 1).scan(3 * word for word in speak(28)))
    text = "".join(
        phrase.text for found, _ in follow(chunks, Immediate(lazy), Numbers(True), voices) for phrase in found
    )
    assert re.findall(r"\d+", text) == [str(n) for n in range(1, 29)]
