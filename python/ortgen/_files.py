"""Reading the text files of a model folder, however an editor or Git left them."""

import codecs
import json
from pathlib import Path
from typing import Any

from ortgen._errors import ModelError

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
)

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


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


def read_text(path: str | Path) -> str:
    """The text of a file, decoded by `decode_text`. Raises ModelError if it is missing or unreadable."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    reject_lfs_pointer(data, path)
    return decode_text(data, path)


def read_json(path: str | Path) -> dict[str, Any]:
    """The JSON object in a file. Raises ModelError if the file holds anything else."""
    value = _parse_json(path)
    if not isinstance(value, dict):
        raise ModelError(f"{path} must hold a JSON object, not {type(value).__name__}")
    return value


def read_optional_json(path: Path) -> dict[str, Any]:
    """`read_json`, or an empty object if there is no such file."""
    return read_json(path) if path.exists() else {}


def read_json_list(path: str | Path) -> list[Any]:
    """The JSON array in a file. Raises ModelError if the file holds anything else."""
    value = _parse_json(path)
    if not isinstance(value, list):
        raise ModelError(f"{path} must hold a JSON array, not {type(value).__name__}")
    return value


def _parse_json(path: str | Path) -> object:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ModelError(f"{path} is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
