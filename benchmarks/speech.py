"""Measure Transcriber against faster-whisper: int8, greedy, the same threads, from the file to the text.

    python benchmarks/speech.py [AUDIO[=TRANSCRIPT.txt] ...]

Two minutes of speech, which espeak-ng reads from speech.txt, follow the files that are given. A file with no
transcript is scored against what whisper-small hears with 5 beams. Each time is the median of alternating runs.
faster-whisper gets its fastest settings: a given language, no retries and no earlier text in the prompt.

Needs espeak-ng, faster-whisper, jiwer, and (to convert for faster-whisper) torch and transformers.
"""

import argparse
import functools
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jiwer
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel

import ortgen
from ortgen.loading.locate import find_checkpoint
from ortgen.runtime.cores import default_threads

TALK = Path(__file__).with_name("speech.txt")
JUDGE = "openai/whisper-small"
Engine = Callable[[Path], str]


def load_ortgen(model: str, threads: int, num_beams: int = 1) -> Engine:
    transcriber = ortgen.Transcriber(model, precision="int8", threads=threads)
    return lambda audio: transcriber.transcribe(audio, language="en", num_beams=num_beams).text


def load_peer(model: str, threads: int, scratch: Path) -> Engine:
    folder = scratch / Path(model).name
    if not (folder / "model.bin").exists():
        converter = TransformersConverter(str(find_checkpoint(model)), copy_files=["tokenizer.json"])
        converter.convert(str(folder), quantization="int8", force=True)
    peer = WhisperModel(str(folder), device="cpu", compute_type="int8", cpu_threads=threads)
    options = {"language": "en", "beam_size": 1, "temperature": 0.0, "condition_on_previous_text": False}
    return lambda audio: "".join(segment.text for segment in peer.transcribe(str(audio), **options)[0])


def recordings(arguments: list[str], threads: int, scratch: Path) -> dict[Path, str]:
    """Each audio file and its true text."""
    judge = functools.cache(lambda: load_ortgen(JUDGE, threads, num_beams=5))
    texts = {}
    for audio, _, transcript in (argument.partition("=") for argument in arguments):
        texts[Path(audio)] = Path(transcript).read_text() if transcript else judge()(Path(audio))
    talk = scratch / "talk.wav"
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "145", "-f", str(TALK), "-w", str(talk)], check=True)
    return texts | {talk: TALK.read_text()}


def word_error_rate(truth: str, heard: str) -> float:
    """In percent, without case or punctuation."""
    truth, heard = (" ".join(re.findall(r"[\w']+", text.lower())) for text in (truth, heard))
    return 100 * float(jiwer.wer(truth, heard))


def race(engines: list[Engine], audio: Path, runs: int) -> list[list[float]]:
    """The seconds that each engine took in each run."""
    times: list[list[float]] = [[] for _ in engines]
    for _ in range(runs):
        for engine, own in zip(engines, times, strict=True):
            time.sleep(0.3)  # The other engine's threads stop spinning.
            start = time.perf_counter()
            engine(audio)
            own.append(time.perf_counter() - start)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", nargs="*")
    parser.add_argument("--models", nargs="+", default=["openai/whisper-tiny", "openai/whisper-base"])
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep faster-whisper's models here between runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        texts = recordings(args.audio, args.threads, Path(scratch))
        print("| Model | Audio | ortgen s | faster-whisper s | Speed | ortgen WER | faster-whisper WER |")
        print("|---|---|---|---|---|---|---|")
        for model in args.models:
            engines = [load_ortgen(model, args.threads), load_peer(model, args.threads, args.keep or Path(scratch))]
            for audio, truth in texts.items():
                errors = [word_error_rate(truth, engine(audio)) for engine in engines]  # Also the warm-up.
                ours, theirs = map(statistics.median, race(engines, audio, args.runs))
                figures = f"{ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}x | {errors[0]:.1f}% | {errors[1]:.1f}%"
                print(f"| {Path(model).name} | {audio.name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
