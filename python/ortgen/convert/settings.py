"""Typed access to config.json, with errors that name the key."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ortgen._errors import ModelError


@dataclass(frozen=True)
class Settings:
    """One JSON object of the file `path`. A null counts as absent."""

    values: Mapping[str, Any]
    path: Path

    def get(self, key: str) -> Any:
        """The raw value, or None."""
        return self.values.get(key)

    def count(self, key: str, default: int | None = None, *, least: int = 1) -> int:
        """A whole number; required unless there is a default."""
        value = self._value(key, default)
        if type(value) is not int or value < least:
            self.refuse(f"{key} must be a whole number of at least {least}, not {value!r}")
        return value

    def number(self, key: str, default: float | None = None) -> float:
        """A positive number; required unless there is a default."""
        value = self._value(key, default)
        if not _is_positive(value):
            self.refuse(f"{key} must be a positive number, not {value!r}")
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

    def section(self, key: str) -> "Settings":
        """A nested object; empty if absent."""
        values = self._value(key, {})
        if not isinstance(values, dict):
            self.refuse(f"{key} must be an object, not {values!r}")
        return Settings(values, self.path)

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Settings":
        """These settings, with `defaults` for the keys that are not there at all. A null stays a null."""
        return Settings({**defaults, **self.values}, self.path)

    def refuse(self, reason: str) -> NoReturn:
        """Raise a ModelError that names the file."""
        raise ModelError(f"{self.path}: {reason}")

    def _value(self, key: str, default: object) -> Any:
        value = default if self.get(key) is None else self.get(key)
        if value is None:
            self.refuse(f"{key} is missing")
        return value


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf
