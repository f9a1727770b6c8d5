"""Transcriber on a random Whisper, whose words mean nothing but must follow the rules; and long audio's windows."""

import io
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest

import ortgen as og
from ortgen.cli import main
from ortgen.media.log_mel import log_mel
from ortgen.tasks.speech.transcriber import model_of
from ortgen.tasks.speech.window_decoder import WindowDecoder
from ortgen.tasks.speech.windows import follow
from support.whisper import END, FIRST_TIMESTAMP, LANGUAGES, RATE, START, SUPPRESSED, TOKEN, tone, write_audio

SOUND = np.concatenate([tone(hertz, 3) for hertz in range(200, 2200, 200)])


@pytest.fixture(scope="module")
def transcriber(whisper_fp32):
    return og.Transcriber(whisper_fp32, threads=1)


def allowed_after(generated):
    """Whisper's rules as a grammar: (timestamp, text, a later timestamp) any number of times."""
    text = [token for token in range(END + 1) if token not in SUPPRESSED]
    times = [token for token in generated if token >= FIRST_TIMESTAMP]
    if not generated:
        return [*range(FIRST_TIMESTAMP, FIRST_TIMESTAMP + 51)]
    if len(times) % 2 == 0:
        return [END, *range(times[-1], FIRST_TIMESTAMP + 1501)]
    return text if generated[-1] == times[-1] else [*text, *range(times[-1] + 1, FIRST_TIMESTAMP + 1501)]


def rules(logits, generated):
    kept = np.full_like(logits, -np.inf)
    kept[allowed_after(generated)] = logits[allowed_after(generated)]
    if np.logaddexp.reduce(kept[FIRST_TIMESTAMP:]) > kept[:FIRST_TIMESTAMP].max():
        kept[:FIRST_TIMESTAMP] = -np.inf
    return kept


@pytest.mark.parametrize(("language", "task"), [(None, "transcribe"), ("de", "translate"), ("fr", "transcribe")])
def test_a_window_gets_the_oracles_language_and_tokens(transcriber, whisper, language, task):
    encoded = whisper.oracle.encode(log_mel(SOUND, 80))
    opening = whisper.oracle.logits(encoded, [START])[0]
    spoken = language or max(LANGUAGES, key=lambda code: opening[TOKEN[code]])
    expected = whisper.oracle.greedy(encoded, [START, TOKEN[spoken], TOKEN[task]], 3 + 24, rules)[3:]
    decoder = WindowDecoder(model_of(transcriber), transcriber._tokens, language, task, 1)
    assert (decoder.decode(SOUND), decoder.language) == (expected, spoken)


def test_beams_follow_the_rules(transcriber):
    tokens = WindowDecoder(model_of(transcriber), transcriber._tokens, "en", "transcribe", 4).decode(SOUND)
    assert len(tokens) > 3
    assert all(token in allowed_after(tokens[:index]) for index, token in enumerate(tokens))


@pytest.mark.parametrize("seconds", [0.5, 30, 70.0005])
def test_segments_are_in_order_and_inside_the_audio(transcriber, seconds):
    audio, calls = np.resize(SOUND, round(seconds * RATE)), []
    transcript = transcriber.transcribe(audio, progress=lambda *call: calls.append(call))
    times = [0, *(time for segment in transcript.segments for time in (segment.start, segment.end)), seconds]
    assert times == sorted(times)
    assert transcript.segments or seconds < 1
    assert transcript.text.replace(" ", "") == "".join(s.text for s in transcript.segments).replace(" ", "")
    assert (transcript.duration, calls[0], calls[-1]) == (seconds, (0, seconds), (seconds, seconds))


@pytest.mark.parametrize("audio", [b"", np.zeros(0), np.zeros(1), np.zeros(40 * RATE), np.full(RATE, 0.1)], ids=len)
def test_silence_gives_no_text(transcriber, audio):
    assert transcriber.transcribe(audio) == og.Transcript("", None, [], len(audio) / RATE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "xx"}, r"\(de, en, fr\), not 'xx'"),
        ({"task": "sing"}, "not 'sing'"),
        ({"num_beams": 0}, "num_beams"),
    ],
)
def test_bad_options(transcriber, options, message):
    with pytest.raises(og.ArgumentError, match=message):
        transcriber.transcribe(b"", **options)


def test_threads_share_a_transcriber(transcriber):
    clips = [np.roll(SOUND, shift * RATE) for shift in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(transcriber.transcribe, clips)) == [transcriber.transcribe(clip) for clip in clips]


class Numbers:
    """A vocabulary whose token n is the word n. Every seventh ends a sentence, if `sentences` is set."""

    first_timestamp = 1000

    def __init__(self, sentences):
        self._sentences = sentences

    def text(self, tokens):
        return "".join(f" {n}{'.' if self._sentences and n % 7 == 0 else ''}" for n in tokens)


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
        for found, _ in follow(speak(200), ideal_decoder(lateness, keeps), Numbers(sentences))
        for phrase in found
    ]
    assert [int(word) for word in re.findall(r"\d+", "".join(p.text for p in phrases))] == list(range(1, 201))


@pytest.mark.parametrize(("added", "late"), [(1, True), (3, False)])
def test_words_that_are_made_up_at_a_cut_are_not_doubled(added, late):
    honest = ideal_decoder(0, 99)

    def decode(window):
        *tokens, word, end = honest(window)
        guessed = [] if word % 7 == 0 or word == 200 else list(range(word + 1, word + 1 + added))
        return [*tokens, word, *guessed, 1000 + len(window) // 320 + 10 if guessed and late else end]

    text = "".join(phrase.text for found, _ in follow(speak(200), decode, Numbers(True)) for phrase in found)
    assert [int(word) for word in re.findall(r"\d+", text)] == list(range(1, 201))


def test_a_phrase_starts_after_the_silence_before_it():
    [([phrase], _)] = follow(iter([np.zeros(18 * RATE, "f4"), *speak(5)]), ideal_decoder(0, 99), Numbers(True))
    assert (phrase.start, phrase.text) == (18 * RATE, " 1 2 3 4 5")


def test_a_speech_model_is_not_served_as_text(whisper_fp32, capsys):
    with pytest.raises(og.ArgumentError, match="is a speech model"):
        og.Pipeline(whisper_fp32, threads=1).model  # noqa: B018
    assert main(["serve", str(whisper_fp32), "--port", "0", "--threads", "1"]) == 1
    assert "--speech-model" in capsys.readouterr().err


PEAKS = """
import re, sys
import ortgen as og
transcriber = og.Transcriber(sys.argv[1], threads=1)
for path in sys.argv[2:]:
    end = transcriber.transcribe(path).segments[-1].end
    with open("/proc/self/status") as status:  # Not ru_maxrss, which starts from the parent's.
        print(end, re.search(r"VmHWM:\\s*(\\d+)", status.read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif("ORTGEN_SANITIZED" in os.environ, reason="a sanitizer holds on to freed memory")
def test_memory_does_not_grow_with_the_audio(whisper_fp32, tmp_path):
    paths = [write_audio(tmp_path / f"{count}.wav", np.tile(SOUND, count)) for count in (2, 20)]
    # With a fixed threshold glibc unmaps each large array when it is freed, so the peak does not hang on fragmentation.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", PEAKS, whisper_fp32, *paths], env=environment, text=True)
    _, short_kib, last_word_seconds, long_kib = map(float, printed.split())
    assert last_word_seconds > 10 * 30  # The model ran, and not only at the start.
    # A window's cross-attention cache takes 750 KiB, its features and samples more. There are 18 more windows.
    assert long_kib - short_kib < 18 * 750 / 2


def test_subtitles():
    segments = [og.Segment(0, 1.5, "a <b> &\n\nc"), og.Segment(3599.999, 3661.02, "x --> y")]
    transcript = og.Transcript("", "en", segments, 4000)
    assert transcript.to_srt() == (
        "1\n00:00:00,000 --> 00:00:01,500\na <\u2060b> & c\n\n2\n00:59:59,999 --> 01:01:01,020\nx -> y\n\n"
    )
    assert transcript.to_vtt() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\na &lt;b&gt; &amp; c\n\n00:59:59.999 --> 01:01:01.020\nx --&gt; y\n\n"
    )


@pytest.mark.parametrize("text", ["<i>a</i> < b >", r"{\an8}a {y:i}b \N", "1 < 2 & 3", "a ---> b ----> c", "a\x1b\0b"])
def test_ffmpeg_reads_a_subrip_cue_as_plain_text(text):
    srt = og.Transcript("", "en", [og.Segment(0, 1, text)], 1).to_srt()
    with av.open(io.BytesIO(srt.encode()), format="srt") as container:
        [cue] = [cue for packet in container.demux() if packet.size for cue in packet.decode()]
    shown = cue.ass.decode().split(",", 8)[-1]  # Markup has become {\...} by now.
    assert not re.search(r"\{\\|\\N", shown)
    assert shown.replace("\u2060", "") == re.sub("-+>", "->", text).replace("\x1b\0", " ")
    assert srt.count("-->") == 1


def test_the_command_and_the_example(transcriber, whisper_fp32, tmp_path, capsys, monkeypatch):
    def run(*arguments):
        return main(["transcribe", str(whisper_fp32), "--threads", "1", *map(str, arguments)]), *capsys.readouterr()

    path = write_audio(tmp_path / "a.wav", SOUND)
    expected = transcriber.transcribe(path)
    assert run(path) == (0, expected.text + "\n", "")
    with path.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert run("-", "--format", "srt")[1] == expected.to_srt()
    assert run(path, "--format", "vtt")[1] == expected.to_vtt()
    other = transcriber.transcribe(path, language="fr", task="translate", num_beams=2)
    printed = run(path, "--format=json", "--language=fr", "--task=translate", "--num-beams=2")[1]
    assert json.loads(printed) == {**vars(other), "segments": [vars(segment) for segment in other.segments]}
    status, _, error = run(whisper_fp32 / "tokenizer.json")
    assert (status, error.count("\n")) == (1, 1)
    assert "tokenizer.json is not audio" in error

    example = Path(__file__).parents[2] / "examples" / "transcribe.py"
    printed = subprocess.run([sys.executable, example, path, whisper_fp32], capture_output=True, check=True).stdout
    assert printed.decode().startswith(f"Language: {expected.language}\n")
