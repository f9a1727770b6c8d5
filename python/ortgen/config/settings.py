"""Typed access to config.json and its kin, with errors that name the key."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, Self

from ortgen._errors import ModelError
from ortgen.sources.folder import ModelFolder

_INT32_MAX = 2**31 - 1
_LARGEST_NUMBER = 1e15  # The product of two still fits float32.


@dataclass(frozen=True)
class Settings:
    """One JSON object of the file `path`. A null counts as absent."""

    values: Mapping[str, Any]
    path: Path

    @classmethod
    def read(cls, folder: ModelFolder, name: str, *, optional: bool = False) -> Self:
        """The file's own object. An `optional` file that is not there is empty."""
        return cls(folder.read_json(name, optional=optional), folder.path / name)

    def get(self, key: str) -> Any:
        """The raw value, or None."""
        return self.values.get(key)

    def word(self, key: str, default: str) -> str:
        """A name, such as a model's type."""
        value = self._value(key, default)
        if not isinstance(value, str) or not value.isprintable():
            self.refuse(f"{key} must be a name, not {value!r:.80}")
        return value

    def names(self, key: str) -> list[str]:
        """A list of names, such as a model's architectures. Anything but a list counts as empty."""
        values = self.get(key)
        return list(map(str, values)) if isinstance(values, list) else []

    def count(self, key: str, default: int | None = None, *, least: int = 1, most: int = _INT32_MAX) -> int:
        """A whole number; required unless there is a default."""
        value = self._value(key, default)
        if type(value) is not int or value < least:
            self.refuse(f"{key} must be a whole number of at least {least}, not {value!r:.80}")
        if value > most:
            self.refuse(f"{key} must be at most {most}, not {value!r:.80}")
        return value

    def limit(self, key: str) -> int | None:
        """A length in tokens, or None if there is no limit, which files also spell as 1e30 or -1."""
        value = self.get(key)
        if value is not None and type(value) not in (int, float):
            self.refuse(f"{key} must be a number of tokens, not {value!r:.80}")
        return int(value) if value is not None and 1 <= value <= _INT32_MAX else None

    def number(self, key: str, default: float | None = None) -> float:
        """A positive number; required unless there is a default."""
        value = self._value(key, default)
        if not _is_positive(value):
            self.refuse(f"{key} must be a positive number, not {value!r:.80} (the range is 1e-15 to 1e15)")
        return float(value)

    def numbers(self, key: str, length: int) -> tuple[float, ...]:
        """A list of exactly `length` positive numbers."""
        values = self._value(key, None)
        if not isinstance(values, list) or len(values) != length or not all(map(_is_positive, values)):
            self.refuse(f"{key} must be a list of {length} positive numbers, not {values!r}")
        return tuple(values)

    def per_layer(self, key: str, layers: int, choices: tuple[object, ...]) -> list[Any] | None:
        """A list with one of `choices` for each layer, or None."""
        values = self.get(key)
        if values is None:
            return None
        if not isinstance(values, list) or len(values) < layers or any(value not in choices for value in values):
            self.refuse(f"{key} must hold one of {choices} for each of the {layers} layers, not {values!r}")
        return values[:layers]

    def indices(self, key: str) -> list[int] | None:
        """A list of layers' numbers, or None."""
        values = self.get(key)
        if values is not None and not (isinstance(values, list) and all(type(value) is int for value in values)):
            self.refuse(f"{key} must be a list of whole numbers, not {values!r:.80}")
        return values

    def section(self, key: str) -> "Settings":
        """A nested object; empty if absent."""
        values = self._value(key, {})
        if not isinstance(values, dict):
            self.refuse(f"{key} must be an object, not {values!r}")
        return Settings(values, self.path)

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Settings":
        """These settings, with `defaults` for the keys that are not there at all. A null stays a null."""
        return Settings({**defaults, **self.values}, self.path)

    def without(self, keys: Collection[str]) -> "Settings":
        """These settings, less `keys`."""
        return Settings({key: value for key, value in self.values.items() if key not in keys}, self.path)

    def refuse(self, reason: str) -> NoReturn:
        """Raise a ModelError that names the file."""
        raise ModelError(f"{self.path}: {reason}")

    def _value(self, key: str, default: object) -> Any:
        value = default if self.get(key) is None else self.get(key)
        if value is None:
            self.refuse(f"{key} is missing")
        return value


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 1 / _LARGEST_NUMBER <= value <= _LARGEST_NUMBER
