"""Reading text from files and from standard input."""

import io
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ortgen._errors import ArgumentError
from ortgen.sources.files import binary_error, decode_text, text_encoding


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
    encoding = text_encoding(source.peek(), _describe("-"))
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
        raise binary_error(_describe(name))
    return text


def _describe(name: str) -> str:
    return "standard input" if name == "-" else name
