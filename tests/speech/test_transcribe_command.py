"""`ortgen transcribe`."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ortgen as og
from ortgen.cli import main
from ortgen.cli.speech_options import NO_DETECTOR
from support.system import windows_only
from support.whisper import tone, write_audio

SOUND = np.concatenate([tone(hertz, 3) for hertz in range(200, 2200, 200)])


@pytest.fixture(scope="module")
def transcriber(whisper_fp32, detector):
    return og.Transcriber(whisper_fp32, threads=1, vad_model=detector)


@pytest.fixture
def run(whisper_fp32, capsys):
    def run(*arguments):
        return main(["transcribe", str(whisper_fp32), "--threads", "1", *map(str, arguments)]), *capsys.readouterr()

    return run


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [write_audio(Path(name), np.roll(SOUND, shift)) for name, shift in (("a.wav", 0), ("[b].1.wav", 99_999))]


@windows_only
def test_wildcards_name_the_files_that_match(run, files):
    assert run("*.wav") == run(*sorted(files))
    assert run("[b].?.wav") == run(files[1])
    assert "*.mp3" in run("*.mp3")[2]


def test_the_command_and_the_example(transcriber, whisper_fp32, tmp_path, run, monkeypatch):
    path = write_audio(tmp_path / "a.wav", SOUND)
    expected = transcriber.transcribe(path)
    assert run(path) == (0, expected.text + "\n", NO_DETECTOR + "\n")
    subtitles = transcriber.transcribe(path, word_timestamps=True)
    with path.open() as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert run("-", "--format", "srt")[1] == subtitles.to_srt()
    assert run(path, "--format", "vtt")[1] == subtitles.to_vtt()
    other = transcriber.transcribe(
        path, language="fr", task="translate", num_beams=2, prompt="Zo", word_timestamps=True
    )
    printed = run(
        path,
        "--format=json",
        "--language=French",
        "--task=translate",
        "--num-beams=2",
        "--prompt=Zo",
        "--word-timestamps",
    )[1]
    assert json.loads(printed) == dataclasses.asdict(other)
    status, _, error = run(whisper_fp32 / "tokenizer.json")
    assert (status, error.count("\n")) == (1, 1)
    assert "tokenizer.json is not audio" in error

    example = Path(__file__).parents[2] / "examples" / "transcribe.py"
    printed = subprocess.run([sys.executable, example, path, whisper_fp32], capture_output=True, check=True).stdout
    assert printed.decode().splitlines()[0] == f"Language: {expected.language}"


def test_each_file_gets_its_own_output_although_one_is_bad(transcriber, detector, run, files):
    Path("bad.wav").write_text("Not sound.")
    Path("out").mkdir()
    Path("out/bad.srt").write_text("From before.")
    status, printed, error = run(files[0], "bad.wav", files[1], "-o", "out", "--format=srt", "--vad-model", detector)
    assert (status, printed, error.count("\n")) == (1, "", 1)
    assert "bad.wav is not audio" in error
    expected = [transcriber.transcribe(path, vad=True, word_timestamps=True).to_srt() for path in files]
    written = {path.name: path.read_bytes().decode() for path in Path("out").iterdir()}
    assert written == {"a.srt": expected[0], "[b].1.srt": expected[1], "bad.srt": "From before."}


def test_the_outputs_name_gives_the_format(transcriber, run, files):
    assert "add --vad once" in run(files[0], "-o", "new/talk.VTT", "--line-length=0")[2]
    expected = transcriber.transcribe(files[0], word_timestamps=True)
    assert Path("new/talk.VTT").read_bytes().decode() == expected.to_vtt(None)
    assert run(files[0], "-o", "folder/", "--no-vad") == (0, "", "")
    assert Path("folder/a.txt").read_bytes().decode() == expected.text + "\n"
    assert run(files[0], "--format=srt", "--no-vad", "--stock")[::2] == (0, "")


def test_several_files_on_stdout_are_named(transcriber, run, files):
    texts = {str(path): transcriber.transcribe(path).text for path in files}
    assert run(*files)[1] == "".join(f"==> {name} <==\n{text}\n" for name, text in texts.items())
    lines = [json.loads(line) for line in run(*files, "--format=json")[1].split("\n")[:-1]]
    assert {line["file"]: line["text"] for line in lines} == texts


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.wav b.wav --format srt", "give a folder with -o"),
        ("a.wav b.wav -o both.srt", "-o must be a folder"),
        ("a.wav x/a.mp3 -o out", "would both be written to"),
        ("a.wav -o ./a.wav", "cannot be the output"),
        ("- -", "only once"),
        ("a.wav --word-timestamps", "txt has no times"),
        ("a.wav --line-length 30", "is for srt and vtt"),
        ("a.wav --no-vad --vad-model x", "not both"),
        ("a.wav --vad-model a.wav", "is not a voice detector"),
        ("a.wav --vad-model nowhere", "was not found"),
        ("a.wav b.wav --language Klingon", "not 'Klingon'"),
        ("a.wav --stock --word-timestamps --format json", "word timestamps need"),
    ],
)
def test_bad_arguments_change_nothing(run, files, arguments, cause):
    before = {path: path.read_bytes() for path in files}
    status, printed, error = run(*arguments.split())
    assert (status, printed, error.count("\n")) == (1, "", 1)
    assert cause in error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
