"""Making sense of a file's bytes, however an editor or Git left them."""

import codecs
import json
import re
from pathlib import Path
from typing import TypeGuard

from ortgen._errors import ModelError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def is_file_name(value: object) -> TypeGuard[str]:
    """Whether a value from a JSON file is text that the system can take as a path."""
    return isinstance(value, str) and not re.search("[\0\ud800-\udfff]", value)


def reject_lfs_pointer(data: bytes, name: str | Path) -> None:
    """Raise ModelError if `data`, the start of the file `name`, is the stub that Git leaves without Git LFS."""
    if data.startswith(_LFS_POINTER):
        raise ModelError(f"{name} is a Git LFS pointer, not the file itself: run `git lfs pull` in its repository")


def decode_text(data: bytes, name: str | Path) -> str:
    """Decode UTF-8, or UTF-16 or UTF-32 with a byte order mark. CRLF becomes LF. Errors mention `name`."""
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        return data.decode(encoding).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        expected = encoding.removesuffix("-sig").upper()
        raise ModelError(f"{name} is not {expected} text: {error.reason} at byte {error.start}") from None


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
        is_unfinished = error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated")
        is_unclosed = text.lstrip()[:1] in "{[" and text.rstrip()[-1:] not in "}]" and error.msg != "Extra data"
        hint = "; it seems to be truncated" if is_unfinished or is_unclosed else ""
        where = f"line {error.lineno}, column {error.colno}"
        raise ModelError(f"{path} is not valid JSON: {error.msg} ({where}){hint}") from None
    except (ValueError, RecursionError):
        raise ModelError(f"{path} is not valid JSON: a number is too long, or the nesting too deep") from None
