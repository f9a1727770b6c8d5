"""Making sense of a file's bytes, however an editor or Git left them."""

import json
import re
from pathlib import Path
from typing import TypeGuard

import webencodings

from ortgen import _os
from ortgen._errors import ModelError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def is_file_name(value: object) -> TypeGuard[str]:
    """Whether a value from a JSON file is text that the system can take as a path."""
    return isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)


def unreadable(name: str | Path, error: OSError) -> ModelError:
    """What to raise for a model's file that the system could not read."""
    return ModelError(f"cannot read {name}: {_os.reason_of(error)}")


def reject_lfs_pointer(data: bytes, name: str | Path) -> None:
    """Raise ModelError if `data`, the start of the file `name`, is the stub that Git leaves without Git LFS."""
    if data.startswith(_LFS_POINTER):
        raise ModelError(f"{name} is a Git LFS pointer, not the file itself: run `git lfs pull` in its repository")


def reject_zero_bytes(text: str, name: str | Path) -> str:
    """`text`, unless it has a zero byte."""
    if "\0" in text:
        raise ModelError(f"{name} is binary, UTF-32, or UTF-16 without a byte order mark: save it as UTF-8")
    return text


def decode_text(data: bytes, name: str | Path, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 with a byte order mark, with LF for CRLF. `errors` is as for `bytes.decode`."""
    try:
        text: str = webencodings.decode(data, "utf-8", errors)[0]
    except UnicodeDecodeError as error:
        cause = f"{error.reason} at byte {error.start}"
        raise ModelError(f"{name} is not {error.encoding.upper()} text: {cause}; save it as UTF-8") from None
    reject_zero_bytes(text.lstrip().partition("\n")[0], name)  # Damage further on is for the parser to place.
    return text.replace("\r\n", "\n")


def _number(text: str) -> int | float:
    """JSON has one kind of number, so 64.0 serves as a count."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def parse_json(text: str, path: Path) -> object:
    """The value in `text`, which was read from `path`."""
    try:
        value = json.loads(text, parse_float=_number)
        if _SURROGATE_ESCAPE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
        return value
    except UnicodeEncodeError:
        raise ModelError(f"{path} is not valid JSON: a \\u escape in it is only half of a character") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg} (line {error.lineno}, column {error.colno})"
        raise ModelError(f"{path} is not valid JSON: {cause}; if it seems to be truncated, fetch it again") from None
    except (ValueError, RecursionError):
        raise ModelError(f"{path} is not valid JSON: a number is too long, or the nesting too deep") from None
