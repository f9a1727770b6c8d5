"""Write down the speech in an audio file, with a Whisper model."""

import argparse
import sys
from collections.abc import Callable

from ortgen.cli import options, terminal
from ortgen.cli.progress import open_ended_bar
from ortgen.tasks.speech.transcriber import Transcriber
from ortgen.tasks.speech.transcript import Transcript
from ortgen.tasks.speech.whisper_tokens import TASKS
from ortgen.tasks.text.pipeline import named_model

_FORMATS: dict[str, Callable[[Transcript], str]] = {
    "txt": lambda transcript: transcript.text,
    "srt": Transcript.to_srt,
    "vtt": Transcript.to_vtt,
    "json": Transcript.to_json,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser, text=False)
    add = parser.add_argument
    add("file", metavar="FILE", help="an audio or video file, or - for standard input")
    add("--format", choices=_FORMATS, default="txt", help="default: %(default)s")
    add("--language", metavar="CODE", help="the spoken language, such as de (default: detect it)")
    add("--task", choices=TASKS, default=TASKS[0], help="translate writes English (default: %(default)s)")
    add("--num-beams", type=options.whole_number(1), default=1, metavar="N", help="use beam search")


def main(args: argparse.Namespace) -> None:
    options.require_extra("audio", "av")
    audio = sys.stdin.buffer if args.file == "-" else args.file
    transcriber = Transcriber(named_model(args.model), **options.pipeline_options(args))
    with open_ended_bar("Transcribing") as progress:
        transcript = transcriber.transcribe(
            audio, language=args.language, task=args.task, num_beams=args.num_beams, progress=progress
        )
    if text := _FORMATS[args.format](transcript):
        terminal.write_text([text])
