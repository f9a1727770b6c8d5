"""whisper-base and the real voice detector, on recordings whose times are known."""

import difflib
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ortgen as og
from ortgen.cli import main
from ortgen.model.voice_detector import DEFAULT_DETECTOR
from support.server import serve

NAME = "openai/whisper-base"
recordings = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "recordings.py")))


@pytest.fixture(scope="module")
def spoken():
    return [(sentence, recordings.speak(sentence)) for sentence in recordings.SENTENCES[2:9]]


@pytest.fixture(scope="module")
def transcriber():
    return og.Transcriber(NAME)


def check(recording, srt):
    cues = recordings.cue_times(srt)
    assert recording.invented(cues) == 0
    assert recording.worst_offset(cues) <= 0.5
    said, heard = (re.findall("[a-z]+", text.lower()) for text in (recording.text, srt))
    assert difflib.SequenceMatcher(None, said, heard).ratio() > 0.85


@pytest.mark.parametrize(("hiss", "events"), [(0, False), (0.005, False), (0.002, True)])
def test_cues_lie_on_the_speech(transcriber, spoken, hiss, events):
    recording = recordings.arrange("talk", spoken, [62.3, 0.7, 3, 1.2, 20, 1.5, 8, 15], hiss, events)
    check(recording, transcriber.transcribe(recording.samples, vad=True, word_timestamps=True).to_srt())


def test_cues_lie_on_the_speech_without_alignment_too(spoken):
    recording = recordings.arrange("talk", spoken[:3], [12, 0.7, 20, 5], 0.002, True)
    check(recording, og.Transcriber(NAME, tuned=False).transcribe(recording.samples, vad=True).to_srt())


def test_nobody_speaks(transcriber):
    noise = recordings.arrange("noise", [], [60], 0.01, True).samples
    for samples in (noise, np.zeros(160_000), np.zeros(1)):
        assert transcriber.transcribe(samples, vad=True) == og.Transcript("", None, [], len(samples) / 16000)


def test_once_it_is_installed_the_detector_is_the_default(spoken, tmp_path):
    assert main(["pull", DEFAULT_DETECTOR]) == 0
    recording = recordings.arrange("talk", spoken[:2], [35, 10, 20], 0.002, True)
    audio = recording.save(tmp_path)
    assert main(["transcribe", NAME, str(audio), "-o", str(tmp_path / "talk.srt")]) == 0
    check(recording, srt := (tmp_path / "talk.srt").read_text())
    with serve(f"--speech-model={NAME}") as server:
        assert server.client.audio.transcriptions.create(model="", file=audio, response_format="srt") == srt
