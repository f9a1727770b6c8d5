"""Make recordings in which the time of all speech is known, and judge subtitles against them.

    python benchmarks/recordings.py FOLDER [AUDIO=TRANSCRIPT.txt ...]

espeak-ng reads the sentences of speech.txt between pauses of up to 70 s: clean, over hiss, and with clicks and chimes
in the pauses. Each clip that is given, which must be speech from end to end, is set twice among all those noises.
Every NAME.wav gets a NAME.json with its sentences and their times.
"""

import argparse
import dataclasses
import itertools
import json
import re
import subprocess
import wave
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ortgen.media.audio import SAMPLE_RATE, Samples, open_audio

SENTENCES = re.findall(r"\S[^.]*\.", Path(__file__).with_name("speech.txt").read_text())
PAUSES = (12.0, 0.7, 45.0, 3.0, 0.9, 70.0, 1.5, 8.0, 0.6, 20.0, 2.2, 5.0, 15.0)
HISS = 0.01
Span = tuple[float, float]


@dataclass(frozen=True)
class Utterance:
    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Recording:
    name: str
    samples: Samples
    speech: list[Utterance]

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @property
    def text(self) -> str:
        return " ".join(utterance.text for utterance in self.speech)

    def save(self, folder: Path) -> Path:
        """Returns the WAV file."""
        path = folder / f"{self.name}.wav"
        path.with_suffix(".json").write_text(json.dumps([dataclasses.asdict(one) for one in self.speech], indent=1))
        with wave.open(str(path), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes((self.samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
        return path

    def invented(self, cues: Sequence[Span]) -> int:
        """How many cues lie where nobody speaks."""
        return sum(not self._speech_in(cue) for cue in cues)

    def worst_offset(self, cues: Sequence[Span]) -> float:
        """In seconds: the farthest that a cue strays from speech, or that a sentence begins or ends from a cue."""
        speech = [(one.start, one.end) for one in self.speech]
        edges = [(time, time) for span in speech for time in span]
        return max(_farthest([cue for cue in cues if self._speech_in(cue)], speech), _farthest(edges, cues))

    def _speech_in(self, cue: Span) -> bool:
        return any(one.start < cue[1] and cue[0] < one.end for one in self.speech)


def cue_times(srt: str) -> list[Span]:
    clocks = re.findall(r"(\d+):(\d\d):(\d\d),(\d{3})", srt)
    times = [float(np.dot([int(part) for part in clock], [3600, 60, 1, 0.001])) for clock in clocks]
    return list(zip(times[::2], times[1::2], strict=True))


def _farthest(spans: Sequence[Span], others: Sequence[Span]) -> float:
    """The greatest distance from a moment in `spans` to the nearest of `others`."""
    if not spans or not others:
        return np.inf if spans else 0.0
    moments = np.concatenate([np.linspace(start, end, 2 + int(100 * (end - start))) for start, end in spans])
    starts, ends = np.array(others).T[:, :, None]
    return float(np.maximum(starts - moments, moments - ends).clip(0).min(axis=0).max())


def read(audio: Path | bytes) -> Samples:
    """Without the quiet at either end."""
    with open_audio(audio) as stream:
        samples = np.concatenate(list(stream.chunks))
    loud = np.flatnonzero(abs(samples) > 0.1 * abs(samples).max())
    return samples[max(loud[0] - 800, 0) : loud[-1] + 800]


def speak(text: str, voice: str = "en-us") -> Samples:
    command = ["espeak-ng", "-v", voice, "-s", "145", "--stdout"]
    return read(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


def arrange(
    name: str, clips: Sequence[tuple[str, Samples]], pauses: Sequence[float], hiss: float = 0, events: bool = False
) -> Recording:
    """A pause comes before each clip, and one more after the last. `events` puts clicks and chimes in them."""
    random = np.random.default_rng(0)
    parts, speech = list[Samples](), []
    for seconds, clip in zip(itertools.cycle(pauses), [*clips, None]):
        parts.append(_pause(seconds, random) if events else np.zeros(round(seconds * SAMPLE_RATE), np.float32))
        if clip:
            start = sum(map(len, parts)) / SAMPLE_RATE
            speech.append(Utterance(start, start + len(clip[1]) / SAMPLE_RATE, clip[0]))
            parts.append(clip[1])
    samples = np.concatenate(parts)
    return Recording(name, samples + hiss * random.standard_normal(len(samples), np.float32), speech)


def _pause(seconds: float, random: np.random.Generator) -> Samples:
    """With a click or a chime every two seconds or so."""
    samples = np.zeros(round(seconds * SAMPLE_RATE), np.float32)
    time = np.arange(SAMPLE_RATE * 3 // 2) / SAMPLE_RATE
    for start in random.integers(len(samples), size=int(seconds / 2)):
        if random.random() < 0.5:
            sound = 0.5 * random.standard_normal(len(time)) * np.exp(-time / 0.004)
        else:
            angle = 2 * np.pi * random.uniform(400, 1800) * time
            sound = (0.2 * np.sin(angle) + 0.08 * np.sin(2.76 * angle)) * np.exp(-time / 0.3)
        samples[start : start + len(sound)] += sound[: len(samples) - start]
    return samples


def make_recordings(clips: Sequence[str] = ()) -> list[Recording]:
    """`clips` are as on the command line."""
    spoken = [(sentence, speak(sentence)) for sentence in SENTENCES]
    recordings = [
        arrange("talk", spoken, [0.5]),
        arrange("pauses", spoken, PAUSES),
        arrange("hiss", spoken, PAUSES, HISS),
        arrange("chimes", spoken, PAUSES, HISS / 4, events=True),
    ]
    for audio, _, transcript in (clip.partition("=") for clip in clips):
        clip = (Path(transcript).read_text().strip(), read(Path(audio)))
        recordings.append(arrange(Path(audio).stem, [clip, clip], [25, 40, 15], HISS, events=True))
    return recordings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("clips", nargs="*", metavar="AUDIO=TRANSCRIPT.txt")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for recording in make_recordings(args.clips):
        print(recording.save(args.folder))


if __name__ == "__main__":
    main()
