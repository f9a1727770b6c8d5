"""Reading text from files and from standard input."""

import io
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ortgen._errors import ArgumentError
from ortgen.sources.files import decode_text

_UTF16_FIRST_BYTES = (b"\xff", b"\xfe")  # of its two marks; neither is ever in UTF-8


def read_input(name: str) -> str:
    """The text of a file, or of standard input for "-"."""
    text = decode_text(sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes(), _describe(name))
    return _check_not_binary(text, name).replace("\r", "\n")


def read_lines(name: str) -> list[str]:
    """The lines that are not blank, trimmed. Raises ArgumentError if there are none."""
    if lines := list(_trimmed(read_input(name).split("\n"))):
        return lines
    raise ArgumentError(f"{_describe(name)} holds no text")


def piped_lines() -> Iterator[str]:
    """The same of standard input, one at a time, so that another program can wait for each reply."""
    source = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115 (borrowed, not owned)
    encoding = "utf-16" if source.peek(1).startswith(_UTF16_FIRST_BYTES) else "utf-8"
    try:
        for line in _trimmed(io.TextIOWrapper(source, encoding)):
            yield _check_not_binary(line, "-")
    except UnicodeError as error:
        raise ArgumentError(f"standard input is not UTF-8 text: {getattr(error, 'reason', error)}") from None


def _trimmed(lines: Iterable[str]) -> Iterator[str]:
    """Files that were joined keep their byte order marks."""
    return filter(None, (line.lstrip("\ufeff").strip() for line in lines))


def _check_not_binary(text: str, name: str) -> str:
    if "\0" in text:
        raise ArgumentError(f"{_describe(name)} is binary, or UTF-16 without a byte order mark: save it as UTF-8")
    return text


def _describe(name: str) -> str:
    return "standard input" if name == "-" else name
