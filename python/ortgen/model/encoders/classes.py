"""What a classifier's logits stand for."""

from dataclasses import dataclass

from ortgen.config.settings import Settings


@dataclass(frozen=True)
class Classes:
    """A classifier's classes."""

    names: tuple[str, ...]
    independent: bool
    """Whether each has a sigmoid of its own, in place of one softmax."""
    is_regression: bool = False
    """Its one number is no class's probability, but it can rank pairs."""


def read_classes(config: Settings, count: int) -> Classes:
    """The `count` classes of a config.json, by transformers' rules."""
    if (is_regression := config.get("problem_type") == "regression") and count > 1:
        config.refuse("it describes a regression model, which has no classes")
    labels = config.get("id2label") or {str(index): f"LABEL_{index}" for index in range(count)}
    if not isinstance(labels, dict) or labels.keys() != set(map(str, range(count))):
        config.refuse(f"id2label must name the graph's classes, 0 to {count - 1}, but is {labels!r:.200}")
    names = tuple(str(labels[str(index)]) for index in range(count))
    return Classes(names, count == 1 or config.get("problem_type") == "multi_label_classification", is_regression)
