"""The voice detector's options, which `transcribe` and `serve` share."""

import argparse
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.model.voice_detector import DEFAULT_DETECTOR, is_detector_installed
from ortgen.tasks.speech.transcriber import Transcriber, detector_of

NO_DETECTOR = (
    "No voice detector is installed, so noise may become text: add --vad once to download it (6 MB), "
    "or --no-vad to do without."
)


def add_vad_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("voice detection").add_argument
    add(
        "--vad",
        action=argparse.BooleanOptionalAction,
        help="transcribe only where a voice detector hears speech; this downloads it (default: if it is installed)",
    )
    add("--vad-model", metavar="MODEL", help=f"a hub name, folder or file to use in place of {DEFAULT_DETECTOR}")


def open_transcriber(model: str, args: argparse.Namespace, **loading: Any) -> tuple[Transcriber, bool]:
    """The model, and whether to use the voice detector, which is then loaded too."""
    if args.vad is False and args.vad_model is not None:
        raise ArgumentError("give --no-vad or --vad-model, not both")
    vad = args.vad_model is not None or (is_detector_installed() if args.vad is None else args.vad)
    transcriber = Transcriber(
        model, vad_model=DEFAULT_DETECTOR if args.vad_model is None else args.vad_model, **loading
    )
    if vad:
        detector_of(transcriber)
    return transcriber, vad
