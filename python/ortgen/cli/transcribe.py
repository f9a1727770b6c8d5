"""Write down the speech in audio files, as text or subtitles, with a Whisper model."""

import argparse
import functools
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from ortgen import _os
from ortgen._errors import ArgumentError
from ortgen.cli import options, speech_options, terminal
from ortgen.cli.progress import open_ended_bar
from ortgen.sources.outputs import replacing
from ortgen.tasks.speech.cues import LINE_LENGTH
from ortgen.tasks.speech.transcriber import can_align
from ortgen.tasks.speech.transcript import MAX_LINE_LENGTH, Transcript
from ortgen.tasks.speech.whisper_tokens import TASKS
from ortgen.tasks.text.pipeline import named_model

_SUBTITLES = {"srt": Transcript.to_srt, "vtt": Transcript.to_vtt}
_FORMATS = ("txt", *_SUBTITLES, "json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser, text=False)
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help="audio or video files, or - for standard input")
    add("-o", "--output", metavar="PATH", help="the file to write, or the folder for a file of each (default: stdout)")
    add("--format", choices=_FORMATS, help="default: as the output's name ends, or else txt")
    add("--language", metavar="LANGUAGE", help="the spoken one, such as de, de-AT or German (default: detect it)")
    add("--task", choices=TASKS, default=TASKS[0], help="translate writes English (default: %(default)s)")
    add("--prompt", metavar="TEXT", help="names and jargon, spelt as they should be written")
    add("--word-timestamps", action="store_true", help="give the times of the words in json")
    add(
        "--line-length",
        type=options.whole_number(0, MAX_LINE_LENGTH),
        metavar="N",
        help=f"the characters in a line of subtitles; 0 leaves each segment whole (default: {LINE_LENGTH})",
    )
    add("--num-beams", type=options.whole_number(1), default=1, metavar="N", help="use beam search")
    speech_options.add_vad_arguments(parser)


def main(args: argparse.Namespace) -> int:
    """A file that cannot be transcribed does not stop the others."""
    options.require_extra("audio", "av")
    args.files = _os.expand_wildcards(args.files)
    form = _format(args)
    targets = _targets(args.files, args.output, form)
    transcriber, vad = speech_options.open_transcriber(named_model(args.model), args, **options.pipeline_options(args))
    transcribe = functools.partial(
        transcriber.transcribe,
        vad=vad,
        word_timestamps=args.word_timestamps or (form in _SUBTITLES and can_align(transcriber)),
        language=args.language,
        task=args.task,
        prompt=args.prompt,
        num_beams=args.num_beams,
    )
    transcribe(b"")  # A bad option is reported once, and not for each file.
    status = 0
    for name, target in zip(args.files, targets, strict=True):
        try:
            if target:
                target.parent.mkdir(parents=True, exist_ok=True)
                with replacing(target) as file:  # First, so that no work is lost to a file that cannot be written.
                    file.write(_ended(_text(_run(transcribe, name), form, args)).encode())
            elif text := _text(_run(transcribe, name), form, args, name if args.files[1:] else None):
                terminal.write_text([text])
        except ArgumentError as error:
            if len(args.files) == 1:
                raise
            terminal.note(f"ortgen: error: {error}")
            status = 1
    if not vad and args.vad is None:  # Last, where a long text does not scroll it away.
        terminal.note(speech_options.NO_DETECTOR)
    return status


def _format(args: argparse.Namespace) -> str:
    ending = Path(args.output or "").suffix[1:].lower()
    form: str = args.format or (ending if ending in _FORMATS else "txt")
    if args.line_length is not None and form not in _SUBTITLES:
        raise ArgumentError(f"--line-length is for srt and vtt, not {form}")
    if args.word_timestamps and form == "txt":
        raise ArgumentError("txt has no times: give --word-timestamps with --format json")
    return form


def _targets(files: list[str], output: str | None, form: str) -> list[Path | None]:
    """Where each file's result goes; None for stdout."""
    if files.count("-") > 1:
        raise ArgumentError("standard input can be read only once")
    if output in (None, "-"):
        if len(files) > 1 and form in _SUBTITLES:
            raise ArgumentError(f"each recording needs its own {form} file: give a folder with -o")
        return [None] * len(files)
    path = Path(str(output))
    if path.is_dir() or str(output).endswith(("/", os.sep)):
        is_folder = True
    elif (is_folder := len(files) > 1) and (path.exists() or path.suffix[1:].lower() in _FORMATS):
        raise ArgumentError(f"with several files, -o must be a folder, not {output}")
    stems = ("stdin" if name == "-" else Path(name).stem for name in files)
    targets = [path / f"{stem}.{form}" for stem in stems] if is_folder else [path]
    sources, written = {os.path.realpath(name) for name in files}, dict[str, str]()
    for name, target in zip(files, targets, strict=True):
        if (real := os.path.realpath(target)) in sources:
            raise ArgumentError(f"{target} is a recording to transcribe, so it cannot be the output too")
        if real in written:
            raise ArgumentError(f"{written[real]} and {name} would both be written to {target}")
        written[real] = name
    return [*targets]


def _run(transcribe: Callable[..., Transcript], name: str) -> Transcript:
    from rich.markup import escape

    with open_ended_bar(escape(terminal.printable(Path(name).name))) as progress:
        return transcribe(sys.stdin.buffer if name == "-" else name, progress=progress)


def _text(transcript: Transcript, form: str, args: argparse.Namespace, label: str | None = None) -> str:
    """`label` tells it from the others in the same stream."""
    if form in _SUBTITLES:
        return _SUBTITLES[form](transcript, LINE_LENGTH if args.line_length is None else args.line_length or None)
    if label is None:
        return transcript.to_json() if form == "json" else transcript.text
    if form == "json":
        return json.dumps({"file": label, **json.loads(transcript.to_json())}, ensure_ascii=False)
    return f"==> {terminal.printable(label)} <==\n{transcript.text}"


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"
