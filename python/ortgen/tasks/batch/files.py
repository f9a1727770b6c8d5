"""The input and output files of a batch. The output doubles as the record of what is done."""

import contextlib
import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from ortgen._errors import ArgumentError
from ortgen.sources.files import binary_error, decode_text

_RECORD_START = b'{"line": '


def read_requests(path: Path) -> dict[int, str]:
    """The lines that are not blank, by number."""
    text = decode_text(path.read_bytes(), path, errors="surrogateescape")  # so a line with bad bytes fails alone
    if "\0" in text and not text.lstrip().startswith("{"):
        raise binary_error(path)
    if re.match(r"\s*\[\s*\{", text) and text.rstrip().endswith("]"):
        raise ArgumentError(f"{path} is a JSON array, not one object a line; `jq -c '.[]'` converts it")
    # Not splitlines(), which also splits at characters that a JSON string may hold. Joined files keep their marks.
    lines = (line.lstrip("\ufeff").strip() for line in re.split(r"\r\n?|\n", text))
    return {number: line for number, line in enumerate(lines, 1) if line}


class ResultFile:
    """JSON Lines, appended to as requests finish and put in input order at the end."""

    def __init__(self, file: BinaryIO, requests: Mapping[int, str], settings: Mapping[str, Any]) -> None:
        self._file = file
        self._requests = requests
        self._settings = json.dumps(settings, sort_keys=True)
        self._offsets: dict[int, int] = {}  # input line -> where its record starts

    def remaining(self) -> list[tuple[int, str]]:
        """The requests that have no result yet."""
        return [(line, request) for line, request in self._requests.items() if line not in self._offsets]

    def add(self, line: int, result: Mapping[str, Any]) -> None:
        """Append one result, so that it survives a kill."""
        record = json.dumps({"line": line, **result, "key": self._key(line)}, ensure_ascii=False)
        self._offsets[line] = self._file.seek(0, 2)
        self._file.write(record.encode(errors="backslashreplace") + b"\n")
        self._file.flush()

    def _key(self, line: int) -> str:
        """Ties a record to the request and the settings that made it."""
        return hashlib.sha256(ascii((self._settings, self._requests.get(line))).encode()).hexdigest()[:12]

    def resume(self) -> None:
        """Note the finished records. Failed ones are tried again, and one that a kill cut short is dropped."""
        offset = self._file.seek(0)
        for number, data in enumerate(self._file, 1):
            if not data.endswith(b"\n") and _RECORD_START.startswith(data[: len(_RECORD_START)]):
                self._file.truncate(offset)
                return
            if data.strip() and not self._adopt(data, offset):
                raise ArgumentError(
                    f"line {number} of {self._file.name} did not come from this input, model and options: "
                    "choose another output file, or pass --overwrite"
                )
            offset += len(data)

    def _adopt(self, data: bytes, offset: int) -> bool:
        """Whether a line of the output is a failure of ours, or a result that is still wanted, which is then noted."""
        try:
            record = json.loads(data)
            line, key = record["line"], record["key"]
            if "error" not in record and key == self._key(line):
                self._offsets[line] = offset
                return True
        except (ValueError, KeyError, TypeError):
            return False
        return "error" in record

    def copy_in_order(self, destination: Path) -> None:
        """Write the records to another file, in the order of the input."""
        with destination.open("wb") as ordered:
            for line in sorted(self._offsets):
                self._file.seek(self._offsets[line])
                ordered.write(self._file.readline())


@contextlib.contextmanager
def open_results(
    path: Path, requests: Mapping[int, str], settings: Mapping[str, Any], *, overwrite: bool
) -> Iterator[ResultFile]:
    """Open the output, keeping what an earlier run with the same requests and settings finished."""
    if path.exists() and not path.is_file():
        raise ArgumentError(f"the output must be a regular file, which {path} is not")
    path = path.resolve()
    if not path.parent.is_dir():
        raise ArgumentError(f"the output's folder, {path.parent}, does not exist")
    with _only_writer(path):
        with path.open("w+b" if overwrite else "a+b") as file:
            results = ResultFile(file, requests, settings)
            results.resume()
            yield results
            ordered = path.with_name(f".{path.name}.ordered")
            results.copy_in_order(ordered)
        shutil.copymode(path, ordered)
        ordered.replace(path)


@contextlib.contextmanager
def _only_writer(path: Path) -> Iterator[None]:
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise ArgumentError(f"another batch is writing {path}") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
