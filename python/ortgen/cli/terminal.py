"""Writing to the terminal. Results go to stdout, and everything else to stderr."""

import io
import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ortgen import _os
from ortgen.chat.events import Event, Reasoning, Text
from ortgen.tasks.text.completion import Completion

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_CONTROLS_AND_BIDI = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def prepare_streams() -> None:
    """Stand in for any that the caller closed, and choose the output's encoding."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115 (it stays open, as they do)
    for stream, errors in ((sys.stdout, "replace"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper) and stream.isatty():  # It gets what it can show.
            stream.reconfigure(errors=errors)
            _os.enable_escape_codes(stream.fileno())
        elif isinstance(stream, io.TextIOWrapper):  # A file or a pipe gets the same bytes in every locale and system.
            stream.reconfigure(encoding="utf-8", errors=errors, newline="\n")


def finish_output() -> None:
    """Drop what stdout will not take, or Python's last flush would report the failure again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def printable(text: str) -> str:
    """One line in which control codes, such as a file's name or a config may hold, are spelt out as in Python."""
    return _CONTROLS_AND_BIDI.sub(lambda match: ascii(match[0])[1:-1], text)


def note(text: str, *, dim: bool = False) -> None:
    """Write a line to stderr."""
    line = printable(text)
    print(f"\x1b[2m{line}\x1b[0m" if dim and sys.stderr.isatty() else line, file=sys.stderr, flush=True)


def write_text(pieces: Iterable[str]) -> None:
    """Write a model's text as it comes, and end the line. A terminal gets no control codes from it."""
    is_terminal = sys.stdout.isatty()
    last = "\n"
    try:
        for last in pieces:
            print(_CONTROL_CHARACTERS.sub("", last) if is_terminal else last, end="", flush=True)
    finally:
        if not last.endswith("\n"):
            print(flush=True)


def write_calls(completion: Completion) -> None:
    """Write each of a reply's whole tool calls as a line of JSON."""
    if completion.finish_reason == "tool_calls":
        for call in completion.tool_calls:
            write_text([json.dumps({"name": call.name, "arguments": json.loads(call.arguments)}, ensure_ascii=False)])


def show_reasoning(events: Iterable[Event], *, quiet: bool) -> Iterator[str]:
    """The pieces of the answer. The reasoning before them goes to stderr."""
    for kind, run in itertools.groupby(events, type):
        pieces = (event.text for event in run if isinstance(event, Text | Reasoning))
        if kind is Text:
            yield from pieces
        elif kind is Reasoning and not quiet:
            style = "\x1b[2m{}\x1b[0m" if sys.stderr.isatty() else "{}"
            try:
                for piece in pieces:
                    print(style.format(_CONTROL_CHARACTERS.sub("", piece)), end="", file=sys.stderr, flush=True)
            finally:
                print(file=sys.stderr, flush=True)


def report(completion: Completion) -> None:
    """Write a generation's counts and rates to stderr."""
    cached = f", {completion.tokens_cached} cached" if completion.tokens_cached else ""
    prompt, reply = f"prompt: {completion.tokens_in} tokens{cached}", f"reply: {completion.tokens_out} tokens"
    decode_ms = completion.latency_ms - completion.first_token_ms
    if completion.tokens_out > 1 and decode_ms > 0:
        prefill_rate = 1000 * (completion.tokens_in - completion.tokens_cached) / completion.first_token_ms
        decode_rate = 1000 * (completion.tokens_out - 1) / decode_ms
        line = f"{prompt}, {prefill_rate:.0f} tokens/s | {reply}, {decode_rate:.1f} tokens/s"
    else:  # one token, or beams: there is no decoding to time apart from the prompt
        line = f"{prompt} | {reply} | {completion.latency_ms:.0f} ms"
    if completion.finish_reason == "length":
        line += " | cut at the token limit"
    note(line, dim=True)


def print_table(rows: Iterable[Iterable[object]]) -> None:
    """Write rows to stdout in aligned columns, never wrapped."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
