"""The `ortgen` command. Each subcommand is a module with `add_arguments` and `main`; its docstring is its help."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from ortgen import _os
from ortgen._startup import resume_interrupts
from ortgen._version import __version__
from ortgen.cli import (
    batch,
    bench,
    cache,
    chat,
    convert,
    embed,
    info,
    pull,
    rerank,
    run,
    score,
    serve,
    terminal,
    transcribe,
)

_COMMANDS = (run, chat, serve, batch, score, transcribe, embed, rerank, pull, convert, info, bench, cache)
# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ortgen: error: {terminal.printable(message)} (see `{self.prog} --help`)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    terminal.prepare_streams()
    try:
        resume_interrupts()
        args = _parse(sys.argv[1:] if argv is None else list(argv))
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status: int | None = args.main(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (RuntimeError, OSError, MemoryError) as error:
        if _os.is_closed_pipe(error):
            return _PIPE_CLOSED
        if os.environ.get("ORTGEN_TRACEBACK") == "1":
            raise
        terminal.note(f"ortgen: error: {_describe(error)}")
        return 1
    finally:
        terminal.finish_output()
    return status or 0


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="ortgen", description="Run generative models on ONNX Runtime.")
    parser.add_argument("--version", action="version", version=f"ortgen {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name, summary = module.__name__.rpartition(".")[2], module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    if argv and argv[0] in commands.choices:
        # Only a command's own parser can take options between its positional arguments.
        own: argparse.ArgumentParser = commands.choices[argv[0]]
        return own.parse_intermixed_args(argv[1:])
    return parser.parse_args(argv or ["--help"])


def _describe(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {_os.reason_of(error)}" if error.filename else _os.reason_of(error)
    return " ".join(line.strip() for line in str(error).splitlines())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    terminal.note(f"ortgen: warning: {message}")
