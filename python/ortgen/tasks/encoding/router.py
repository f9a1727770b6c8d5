"""`Router`: a text in, a decision out."""

import contextlib
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ortgen._errors import ArgumentError
from ortgen.loading import ModelSource
from ortgen.tasks.encoding.pooling import Floats, dot_products, unit_length
from ortgen.tasks.encoding.runner import EncoderRunner

Admission = Callable[[], contextlib.AbstractContextManager[object]]

_DEFAULT_MAX_LENGTH = 384


@dataclass(frozen=True)
class Decision:
    """Where a text should go."""

    label: str | None
    """The best route, or None if its score is below the threshold."""
    score: float
    """The best route's score, even when it is below the threshold."""
    scores: dict[str, float]
    """Every route's score, best first."""


class Router:
    """Picks a route for a text. It works only inside a call, which is synchronous and safe from any thread.

    With a classifier, the routes are its classes and the scores are probabilities. With an embedding model, `routes`
    maps each name to example texts, and a route's score is the cosine with its nearest example.

    - `threshold` is the least score that gets a label.
    - `admission()` gives a context manager, which is entered around each inference, that of the examples included.
      It may wait, or refuse by raising.
    - `max_length` defaults to 384 tokens, or the model's own limit if that is less. The rest are as for `Encoder`.
    """

    def __init__(
        self,
        spec: ModelSource,
        *,
        routes: Mapping[str, Iterable[str]] | None = None,
        threshold: float | None = None,
        admission: Admission | None = None,
        threads: int = 2,
        spin: bool = False,
        max_length: int | None = None,
        precision: str | None = None,
        device: str | None = None,
    ) -> None:
        examples = None if routes is None else _list_examples(routes)
        self._threshold = _check_threshold(threshold, least=0 if examples is None else -1)
        if admission is not None and not callable(admission):
            raise ArgumentError(
                f"admission must be a function that returns a context manager, such as `lambda: semaphore`, "
                f"not {type(admission).__name__}"
            )
        self._admission: Admission = admission or contextlib.nullcontext
        self._encoder = encoder = EncoderRunner(spec, threads, spin, max_length, precision, device)
        if max_length is None:
            encoder.limit_to(min(encoder.max_length, _DEFAULT_MAX_LENGTH))

        if examples is None and not encoder.classes:
            raise ArgumentError(f"{encoder.id} is an embedding model, so it needs routes={{name: [example, ...]}}")
        if examples is not None and encoder.classes:
            raise ArgumentError(f"{encoder.id} is a classifier, whose classes are its routes: leave out routes=")
        if examples is None:
            encoder.require_classes()
        self._names = encoder.classes if examples is None else tuple(examples)
        self._examples: Floats | None = None
        if examples is not None:
            self._examples = unit_length(self._infer([text for texts in examples.values() for text in texts]))
            self._first_examples = np.cumsum([0, *map(len, examples.values())])[:-1]

    def __repr__(self) -> str:
        return f"Router({self._encoder.id!r})"

    @property
    def routes(self) -> tuple[str, ...]:
        """The labels that a decision may have."""
        return self._names

    def route(self, text: str) -> Decision:
        """Score every route. Of two that tie, the earlier wins."""
        if not isinstance(text, str):
            raise ArgumentError(f"route takes one string, not {type(text).__name__}")
        result = self._infer([text])
        if self._examples is None:
            values = result[0]
        else:
            cosines = dot_products(unit_length(result), self._examples)[0].clip(-1, 1)
            values = np.maximum.reduceat(cosines, self._first_examples)
        scores: dict[str, float] = {}
        for index in np.argsort(-values, kind="stable"):
            scores.setdefault(self._names[index], float(values[index]))  # A classifier may repeat a label.
        label, score = next(iter(scores.items()))
        return Decision(label if self._threshold is None or score >= self._threshold else None, score, scores)

    def _infer(self, texts: list[str]) -> Floats:
        with self._admission():
            return self._encoder.run(self._encoder.tokenize(texts))
        raise RuntimeError("the inference failed, and the admission context manager suppressed its exception")


def _list_examples(routes: object) -> dict[str, list[str]]:
    if not isinstance(routes, Mapping) or not routes:
        raise ArgumentError(f"routes must map at least one name to a list of examples, not {routes!r:.200}")
    examples = {}
    for name, given in routes.items():
        texts = [given] if isinstance(given, str) else list(given) if isinstance(given, Iterable) else []
        if not isinstance(name, str) or not texts or not all(isinstance(text, str) for text in texts):
            raise ArgumentError(f"a route is a name and at least one example text, not {name!r}: {given!r:.200}")
        examples[name] = texts
    return examples


def _check_threshold(threshold: object, least: int) -> float | None:
    if threshold is None:
        return None
    if isinstance(threshold, bool) or not isinstance(threshold, numbers.Real) or not least <= float(threshold) <= 1:
        raise ArgumentError(f"threshold must be a number from {least} to 1, not {threshold!r}")
    return float(threshold)
