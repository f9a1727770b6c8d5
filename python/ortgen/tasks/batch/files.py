"""The input and output files of a batch. The output doubles as the record of what is done."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from ortgen._errors import ArgumentError
from ortgen.sources.files import decode_text
from ortgen.sources.outputs import inherit_permissions, naming, replacing
from ortgen.tasks.batch.fingerprint import image_digests

_RECORD_START = b'{"line": '
_FOREIGN = "did not come from this input, model and options"


def read_requests(path: Path) -> dict[int, str]:
    """The lines that are not blank, by number."""
    text = decode_text(path.read_bytes(), path, errors="surrogateescape")  # so a line with bad bytes fails alone
    if re.match(r"\s*\[\s*\{", text) and text.rstrip().endswith("]"):
        raise ArgumentError(f"{path} is a JSON array, not one object a line; `jq -c '.[]'` converts it")
    if re.match(r'\s*\{\s*\n\s+"', text) and text.rstrip().endswith("\n}"):
        raise ArgumentError(f"{path} spreads an object over several lines; `jq -c .` puts each on one")
    # Not splitlines(), which also splits at characters that a JSON string may hold. Joined files keep their marks.
    lines = (line.lstrip("\ufeff").strip() for line in re.split(r"\r\n?|\n", text))
    return {number: line for number, line in enumerate(lines, 1) if line}


@dataclass(frozen=True)
class Batch:
    """Everything that decides the results."""

    requests: Mapping[int, str]
    defaults: Mapping[str, Any]
    model: str
    """Its fingerprint."""
    model_names: Mapping[str, Any]
    """What version 0.1.0 put in a key instead."""

    def key(self, line: int) -> str:
        """Ties a record to the request, the options and the model that made it."""
        return f"{self._digest(line, self.defaults)}-{self.model}"

    def mismatch(self, line: int, key: str) -> str | None:
        """Why a record with this key is not the result for this line, if it is not."""
        if key == self.key(line) or key == self._digest(line, {**self.model_names, **self.defaults}):
            return None
        if key.startswith(f"{self._digest(line, self.defaults)}-"):
            return "came from another model (its weights, config or tokenizer differ from this one's)"
        return _FOREIGN

    def _digest(self, line: int, settings: Mapping[str, Any]) -> str:
        facts = json.dumps(settings, sort_keys=True), self.requests.get(line)
        return hashlib.sha256((ascii(facts) + image_digests(facts[1] or "")).encode()).hexdigest()[:12]


class ResultFile:
    """JSON Lines, appended to as requests finish and put in input order at the end."""

    def __init__(self, file: BinaryIO, name: Path, batch: Batch) -> None:
        self._file, self._name, self._batch = file, name, batch
        self._offsets: dict[int, int] = {}  # input line -> where its record starts

    def remaining(self) -> list[tuple[int, str]]:
        """The requests that have no result yet."""
        return [(line, request) for line, request in self._batch.requests.items() if line not in self._offsets]

    def add(self, line: int, result: Mapping[str, Any]) -> None:
        """Append one result, so that it survives a kill."""
        record = json.dumps({"line": line, **result, "key": self._batch.key(line)}, ensure_ascii=False)
        with naming(self._name):
            self._offsets[line] = self._file.seek(0, 2)
            self._file.write(record.encode(errors="backslashreplace") + b"\n")
            self._file.flush()

    def resume(self) -> None:
        """Note the finished records. Failed ones are tried again, and one that a kill cut short is dropped."""
        offset = self._file.seek(0)
        for number, data in enumerate(self._file, 1):
            if not data.endswith(b"\n") and _RECORD_START.startswith(data[: len(_RECORD_START)]):
                self._file.truncate(offset)
                return
            if data.strip() and (objection := self._adopt(data, offset)):
                remedy = "choose another output file, or pass --overwrite"
                raise ArgumentError(f"line {number} of {self._name} {objection}: {remedy}")
            offset += len(data)

    def _adopt(self, data: bytes, offset: int) -> str | None:
        """Note a result that is still wanted. For anything else but a failure of ours, say what is wrong."""
        try:
            record = json.loads(data)
            line, key = record["line"], str(record["key"])
            if "error" in record:
                return None
            if not (objection := self._batch.mismatch(line, key)):
                self._offsets[line] = offset
            return objection
        except (ValueError, KeyError, TypeError, RecursionError):
            return _FOREIGN

    def copy_in_order(self, destination: BinaryIO) -> None:
        """Write the records to another file, in the order of the input."""
        for line in sorted(self._offsets):
            self._file.seek(self._offsets[line])
            destination.write(self._file.readline())


@contextlib.contextmanager
def open_results(name: Path, batch: Batch, *, overwrite: bool) -> Iterator[ResultFile]:
    """Open the output, keeping what an earlier run of the same batch finished.

    Results that are to overwrite others collect in a file beside them until the batch is complete.
    """
    if name.exists() and not name.is_file():
        raise ArgumentError(f"the output must be a regular file, which {name} is not")
    path = name.resolve()
    if not path.parent.is_dir():
        raise ArgumentError(f"the output's folder, {path.parent}, does not exist")
    pending = path.with_name(f".{path.name}.partial")
    with contextlib.ExitStack() as stack:
        with naming(name):
            stack.enter_context(_only_writer(path))
            has_content = path.exists() and path.stat().st_size > 0
            is_aside = has_content and (overwrite or _is_being_overwritten(path, pending, batch))
            file = (pending if is_aside else path).open("w+b" if overwrite else "a+b")
            stack.callback(_close, file)
            if is_aside:
                inherit_permissions(path, pending)
        results = ResultFile(file, name, batch)
        results.resume()
        yield results
        with replacing(name) as ordered:
            results.copy_in_order(ordered)
            file.close()
        pending.unlink(missing_ok=True)


def _is_being_overwritten(path: Path, pending: Path, batch: Batch) -> bool:
    """Whether this batch began to overwrite `path` and was stopped, and no one has written to `path` since."""
    if not pending.exists() or pending.stat().st_mtime_ns < path.stat().st_mtime_ns:
        return False
    with contextlib.suppress(ArgumentError), pending.open("r+b") as file:
        results = ResultFile(file, pending, batch)
        results.resume()
        return len(results.remaining()) < len(batch.requests)
    return False


def _close(file: BinaryIO) -> None:
    """Closing tries a failed write again, and that error would hide the first, which names the file."""
    with contextlib.suppress(OSError):
        file.close()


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
