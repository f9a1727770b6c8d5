"""Checks on the plain values that callers pass in."""

import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from ortgen._errors import ArgumentError

_T = TypeVar("_T")
_INT64_LIMIT = 2**63
_MAX_THREADS = 1024


def option_value(name: str, value: object) -> bool | int | float:
    """A Python or NumPy scalar as one of the three types that the core's options take."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool):
        return value
    if not isinstance(value, numbers.Real):
        raise ArgumentError(f"{name} must be a number or a bool; got {value!r}")
    if isinstance(value, int) and abs(value) < _INT64_LIMIT:
        return value
    try:
        return float(value)
    except OverflowError:
        return math.inf


def option_values(options: dict[str, Any]) -> list[tuple[str, bool | int | float]]:
    """Keyword options as the core takes them."""
    return [(name, option_value(name, value)) for name, value in options.items()]


def count(name: str, value: object, minimum: int = 0) -> int:
    """An integer of any type that is at least `minimum`."""
    return whole_number(name, value, minimum, _INT64_LIMIT - 1)


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """An integer of any type, within a range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        limit = "2**63 - 1" if most == _INT64_LIMIT - 1 else most
        raise ArgumentError(f"{name} must be an integer from {least} to {limit}; got {value!r}")
    return int(value)


def number_between(name: str, value: object, least: float, most: float) -> float:
    """A real number of any type, within a range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not least <= option_value(name, value) <= most:
        raise ArgumentError(f"{name} must be a number from {least} to {most}; got {value!r:.60}")
    return float(value)


def thread_count(threads: object) -> int:
    """A `threads` argument."""
    return whole_number("threads", threads, 1, _MAX_THREADS)


def instance(name: str, value: object, expected: type[_T]) -> _T:
    """`value`, if it is of the expected class."""
    if not isinstance(value, expected):
        raise ArgumentError(f"{name} must be of type {expected.__name__}; got {type(value).__name__}")
    return value


def check_text(text: object, what: str) -> str:
    """`text`, if it is a string that UTF-8 can hold."""
    if not isinstance(text, str):
        raise ArgumentError(f"{what} must be a str, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"{what} is not valid Unicode: it has a lone surrogate at index {error.start}") from None
    return text


def check_texts(texts: Iterable[str], what: str) -> list[str]:
    """The same for each of several."""
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise ArgumentError(f"{what} must be a list of str, not {type(texts).__name__}")
    return [check_text(text, f"{what}[{index}]") for index, text in enumerate(texts)]
