"""The `ortgen` command. Each subcommand is a module with `add_arguments` and `main`; its docstring is its help."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from ortgen._startup import resume_interrupts
from ortgen._version import __version__
from ortgen.cli import batch, bench, cache, chat, convert, embed, info, run, score, serve, transcribe
from ortgen.cli.terminal import note

_COMMANDS = (run, chat, serve, batch, score, transcribe, embed, convert, info, bench, cache)
# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ortgen: error: {message} (see `{self.prog} --help`)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal gets what it can show; a file or a pipe must lose nothing to the locale.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="replace")
    if sys.stdin is None:  # closed by the caller
        sys.stdin = Path(os.devnull).open()  # noqa: SIM115 (it stays open, as stdin does)
    try:
        resume_interrupts()
        args = _parse(sys.argv[1:] if argv is None else list(argv))
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status: int | None = args.main(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail too
        return _PIPE_CLOSED
    except (RuntimeError, OSError, MemoryError) as error:
        if os.environ.get("ORTGEN_TRACEBACK") == "1":
            raise
        note(f"ortgen: error: {_describe(error)}")
        return 1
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
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(line.strip() for line in str(error).splitlines())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"ortgen: warning: {message}")
