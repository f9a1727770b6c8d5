"""Generate a reply to one prompt."""

import argparse
import os
import stat
import sys

from ortgen import _os
from ortgen._arguments import check_text
from ortgen._errors import ArgumentError
from ortgen.chat.pictures import user_message
from ortgen.cli import options, terminal
from ortgen.cli.inputs import read_input
from ortgen.media.images import check_count, open_picture
from ortgen.tasks.text.pipeline import batcher_of

_HOW_TO_PROMPT = 'write it after the model, as in `ortgen run MODEL "Hello"`, or pipe it in'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser)
    parser.add_argument("prompt", metavar="PROMPT", nargs="*", help="the prompt; without one, or for -, standard input")
    parser.add_argument("--image", metavar="FILE", action="append", help="an image to show the model; may be repeated")
    parser.add_argument("--raw", action="store_true", help="continue the text as it is, without the chat template")
    parser.add_argument("-q", "--quiet", action="store_true", help="do not report token counts and rates")
    options.add_generation_arguments(parser)
    options.add_engine_arguments(parser)


def main(args: argparse.Namespace) -> None:
    for name in ("image", "system", "chat_template", "tools", "tool_choice", "reasoning_effort", "reasoning_budget"):
        if args.raw and getattr(args, name) is not None:
            raise ArgumentError(f"--{name.replace('_', '-')} needs the chat template, which --raw turns off")
    if not args.prompt and sys.stdin.isatty():
        raise ArgumentError(f"no prompt: {_HOW_TO_PROMPT}")
    settings = options.generation_options(args)
    words = [word for word in args.prompt if word != "-"]
    reads_stdin = not words or "-" in args.prompt
    piped = _read_stdin() if reads_stdin else ""
    if not any(words) and not piped:
        raise ArgumentError(f"the prompt is empty: {_HOW_TO_PROMPT}")

    check_count(len(args.image or ()))
    pictures = [open_picture(path) for path in args.image or ()]  # These fail sooner than a model loads.
    pipeline = options.open_pipeline(args)
    is_chat = not args.raw and batcher_of(pipeline).tokenizer.chat_template() is not None
    if not reads_stdin and _stdin_has_spoken():
        piped = _read_stdin()
    text = check_text("\n\n".join(filter(None, [" ".join(words), piped])), "the prompt")
    with pipeline.stream([user_message(text, pictures)] if is_chat or pictures else text, **settings) as stream:
        terminal.write_text(terminal.show_reasoning(stream.events(), quiet=args.quiet))
    terminal.write_calls(stream.completion)
    if not args.quiet:
        terminal.report(stream.completion)


def _read_stdin() -> str:
    """Without blank lines at either end, or the last line's ending."""
    lines = read_input("-").split("\n")
    written = [index for index, line in enumerate(lines) if line.strip()]
    return "\n".join(lines[written[0] : written[-1] + 1]) if written else ""


def _stdin_has_spoken() -> bool:
    """Whether text was piped in beside a prompt. A parent's idle pipe must not be waited on: it may never close."""
    try:
        mode = os.fstat(sys.stdin.fileno()).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
            return False
        if _os.can_read_now(sys.stdin.fileno()):
            return True
    except OSError:  # not a real file
        return False
    terminal.note("ortgen: warning: nothing has come from the pipe yet; add - after the prompt to wait for it")
    return False
