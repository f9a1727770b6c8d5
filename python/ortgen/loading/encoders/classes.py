"""What a classifier's logits stand for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortgen._errors import ModelError


@dataclass(frozen=True)
class Classes:
    """A classifier's classes."""

    names: tuple[str, ...]
    independent: bool
    """Whether each has a sigmoid of its own, in place of one softmax."""


def read_classes(path: Path, config: dict[str, Any], count: int) -> Classes:
    """The `count` classes of the config that was read from `path`, by transformers' rules."""
    if config.get("problem_type") == "regression":
        raise ModelError(f"{path} describes a regression model, which has no classes")
    labels = config.get("id2label") or {str(index): f"LABEL_{index}" for index in range(count)}
    if not isinstance(labels, dict) or labels.keys() != set(map(str, range(count))):
        raise ModelError(f"id2label in {path} must name the graph's classes, 0 to {count - 1}, but is {labels!r:.200}")
    names = tuple(str(labels[str(index)]) for index in range(count))
    return Classes(names, independent=count == 1 or config.get("problem_type") == "multi_label_classification")
