"""The two ways in which onnxruntime-genai's `Audios` and `Images` are opened."""

import abc
import os
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from ortgen._errors import ArgumentError


class MediaFiles(abc.ABC):
    """One or more files of one medium."""

    _medium: ClassVar[str]

    @classmethod
    def open(cls, *paths: str | os.PathLike[str]) -> Self:
        """Read files."""
        return cls._read(cls._checked(paths, "paths", (str, os.PathLike)))

    @classmethod
    def open_bytes(cls, *data: bytes | bytearray | memoryview) -> Self:
        """Read the contents of files."""
        return cls._read(cls._checked(data, "bytes", (bytes, bytearray, memoryview)))

    @classmethod
    @abc.abstractmethod
    def _read(cls, sources: Sequence[Any]) -> Self: ...

    @classmethod
    def _checked(cls, sources: Sequence[Any], what: str, kinds: tuple[type, ...]) -> Sequence[Any]:
        if not sources or not all(isinstance(source, kinds) for source in sources):
            found = ", ".join(type(source).__name__ for source in sources) or "nothing"
            raise ArgumentError(f"expected the {what} of one or more {cls._medium} files; got {found:.200}")
        return sources
