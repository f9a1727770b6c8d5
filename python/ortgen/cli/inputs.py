"""Reading text from files and from standard input."""

import io
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import webencodings

from ortgen._errors import ArgumentError
from ortgen.sources.files import decode_text, reject_zero_bytes


def read_input(name: str) -> str:
    """The text of a file, or of standard input for "-"."""
    text = decode_text(sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes(), _describe(name))
    return reject_zero_bytes(text, _describe(name)).replace("\r", "\n")


def read_lines(name: str) -> list[str]:
    """The lines that are not blank, trimmed. Raises ArgumentError if there are none."""
    if lines := list(_trimmed(read_input(name).split("\n"))):
        return lines
    raise ArgumentError(f"{_describe(name)} holds no text")


def piped_lines() -> Iterator[str]:
    """The same of standard input, one at a time, so that another program can wait for each reply."""
    source = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115 (borrowed, not owned)
    _, encoding = webencodings.decode(source.peek(), "utf-8")
    try:
        for line in _trimmed(io.TextIOWrapper(source, encoding.name)):
            yield reject_zero_bytes(line, _describe("-"))
    except UnicodeError as error:
        raise ArgumentError(f"standard input is not UTF-8 text: {getattr(error, 'reason', error)}") from None


def _trimmed(lines: Iterable[str]) -> Iterator[str]:
    """Files that were joined keep their byte order marks."""
    return filter(None, (line.lstrip("\ufeff").strip() for line in lines))


def _describe(name: str) -> str:
    return "standard input" if name == "-" else name
