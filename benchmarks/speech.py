"""Measure Transcriber against faster-whisper: int8, greedy, the same threads and options, from the file to the text.

    python benchmarks/speech.py [AUDIO=TRANSCRIPT.txt ...] [--plain]

The recordings are those of recordings.py, which also sets each given clip in noise. Both engines use their voice
detector and find word timestamps, unless --plain is given. Each time is the median of alternating runs.
faster-whisper gets its fastest settings: a given language, no retries and no earlier text in the prompt.

Where a cell has two figures, the second is faster-whisper's. ortgen's cues are those of its SubRip file.

Needs espeak-ng, faster-whisper, jiwer, and (to convert for faster-whisper) torch and transformers.
"""

import argparse
import difflib
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jiwer
from faster_whisper import BatchedInferencePipeline, WhisperModel

import ortgen
from ortgen.loading.locate import find_checkpoint
from ortgen.runtime.cores import default_threads
from recordings import Recording, Span, cue_times, make_recordings
from suite.report import table


@dataclass(frozen=True)
class Result:
    text: str
    cues: list[Span]
    word_starts: list[tuple[str, float]]


Engine = Callable[[Path], Result]


def load_ortgen(model: str, threads: int, subtitles: bool) -> Engine:
    transcriber = ortgen.Transcriber(model, precision="int8", threads=threads)

    def run(audio: Path) -> Result:
        heard = transcriber.transcribe(audio, language="en", vad=subtitles, word_timestamps=subtitles)
        starts = [(word.text, word.start) for segment in heard.segments for word in segment.words]
        return Result(heard.text, cue_times(heard.to_srt()), starts)

    return run


def load_peer(model: str, threads: int, subtitles: bool, batched: bool, scratch: Path) -> Engine:
    folder = scratch / Path(model).name
    if not (folder / "model.bin").exists():
        from ctranslate2.converters import TransformersConverter

        converter = TransformersConverter(str(find_checkpoint(model)), copy_files=["tokenizer.json"])
        converter.convert(str(folder), quantization="int8", force=True)
    peer = WhisperModel(str(folder), device="cpu", compute_type="int8", cpu_threads=threads)
    transcribe = (BatchedInferencePipeline(peer) if batched else peer).transcribe
    options = {"language": "en", "beam_size": 1, "temperature": 0.0, "condition_on_previous_text": False}

    def run(audio: Path) -> Result:
        segments = list(transcribe(str(audio), vad_filter=subtitles, word_timestamps=subtitles, **options)[0])
        starts = [(word.word, word.start) for segment in segments for word in segment.words or ()]
        return Result("".join(one.text for one in segments), [(one.start, one.end) for one in segments], starts)

    return run


def bare(text: str) -> str:
    """Without case or punctuation."""
    return " ".join(re.findall(r"[\w']+", text.lower()))


def word_start_gap(ours: Result, theirs: Result) -> float:
    """The median distance between the starts of the words that both heard."""
    our_words, their_words = [[bare(word) for word, _ in result.word_starts] for result in (ours, theirs)]
    gaps = [
        abs(ours.word_starts[first + at][1] - theirs.word_starts[second + at][1])
        for first, second, size in difflib.SequenceMatcher(
            None, our_words, their_words, autojunk=False
        ).get_matching_blocks()
        for at in range(size)
    ]
    return statistics.median(gaps) if gaps else 0.0


def race(engines: list[Engine], audio: Path, runs: int) -> tuple[list[Result], list[float]]:
    """What each engine heard, and its median time."""
    results, times = [], [list[float]() for _ in engines]
    for _ in range(runs):
        for engine, own in zip(engines, times, strict=True):
            time.sleep(0.3)  # The other engine's threads stop spinning.
            start = time.perf_counter()
            results.append(engine(audio))
            own.append(time.perf_counter() - start)
    return results[: len(engines)], [statistics.median(own) for own in times]


def row(recording: Recording, results: list[Result], times: list[float]) -> list[str]:
    return [
        f"{recording.name}, {recording.seconds:.0f} s",
        " / ".join(f"{seconds:.2f}" for seconds in times),
        f"{times[1] / times[0]:.2f}x",
        " / ".join(f"{100 * jiwer.wer(bare(recording.text), bare(one.text)):.1f}" for one in results),
        " / ".join(f"{recording.worst_offset(one.cues):.2f}" for one in results),
        " / ".join(str(recording.invented(one.cues)) for one in results),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs="*", metavar="AUDIO=TRANSCRIPT.txt")
    parser.add_argument("--models", nargs="+", default=["openai/whisper-tiny", "openai/whisper-base"])
    parser.add_argument("--recordings", nargs="+", metavar="NAME", help="only these, such as talk or chimes")
    parser.add_argument("--plain", action="store_true", help="no voice detector and no word timestamps")
    parser.add_argument("--batched", action="store_true", help="use faster-whisper's BatchedInferencePipeline")
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep faster-whisper's models here between runs")
    args = parser.parse_args()
    recordings = [one for one in make_recordings(args.clips) if one.name in (args.recordings or [one.name])]
    rows, gaps = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        warm_up = Recording("warm-up", recordings[0].samples[:80_000], []).save(folder)
        for model in args.models:
            peer = load_peer(model, args.threads, not args.plain, args.batched, args.keep or folder)
            engines = [load_ortgen(model, args.threads, not args.plain), peer]
            race(engines, warm_up, 1)
            for recording in recordings:
                results, times = race(engines, recording.save(folder), args.runs)
                rows.append([Path(model).name, *row(recording, results, times)])
                gaps.append(word_start_gap(*results))
                print(*rows[-1], file=sys.stderr)
    print(table(["model", "recording", "seconds", "speed", "word errors, %", "worst cue, s", "invented cues"], rows))
    if not args.plain:
        print(f"\nOn each recording, the median gap between the engines' word starts is at most {max(gaps):.2f} s.")


if __name__ == "__main__":
    main()
