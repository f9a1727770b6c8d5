"""`Encoder`: texts in, embeddings or classes out."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ortgen._arguments import thread_count, whole_number
from ortgen._errors import ArgumentError
from ortgen.api.tokenizer import check_text
from ortgen.loading import ModelSource
from ortgen.model.encoders import LoadedEncoder, load_encoder
from ortgen.model.encoders.classes import Classes
from ortgen.model.encoders.recipe import Recipe
from ortgen.runtime.library import default_threads
from ortgen.tasks.encoding.length_batches import length_batches
from ortgen.tasks.encoding.pooling import Floats, to_embeddings, to_probabilities

# Enough rows to keep the matrix products busy, and few enough for the activations to stay in the cache.
_BATCH_TOKENS_PER_THREAD = 256


class Classification(NamedTuple):
    """What `Encoder.classify` returns, with a row for each text."""

    labels: list[str]
    """The likeliest class."""
    probabilities: Floats
    """[texts, classes], in the order of `Encoder.classes`."""


class Encoder:
    """Embeds or classifies texts with a BERT-class ONNX export. Calls are synchronous and safe from any thread.

    `spec` is a folder, an .onnx file or a name on the hub.

    - `threads` defaults to $ONNXRUNTIME_INTRA_OP_NUM_THREADS, then the physical cores available.
    - `spin` lets the threads busy-wait between a run's operators. They sleep between runs either way.
    - `max_length` is the most tokens read of a text, whose end is dropped. The default is the model's own limit.
    - `precision` picks among an export's variants, such as "int8" for `onnx/model_quantized.onnx`.
    """

    def __init__(
        self,
        spec: ModelSource,
        *,
        threads: int | None = None,
        spin: bool = True,
        max_length: int | None = None,
        precision: str | None = None,
    ) -> None:
        threads = default_threads() if threads is None else thread_count(threads)
        if not isinstance(spin, bool):
            raise ArgumentError(f"spin must be True or False, not {spin!r}")
        self._model: LoadedEncoder = load_encoder(spec, precision, threads, spin)
        self._id = os.fspath(spec)
        self._batch_tokens = _BATCH_TOKENS_PER_THREAD * threads
        self._limit_to(self._model.default_length if max_length is None else max_length)

    def __repr__(self) -> str:
        return f"Encoder({self._id!r})"

    @property
    def id(self) -> str:
        """The model's name: the path or hub name that was given."""
        return self._id

    @property
    def max_length(self) -> int:
        """The most tokens read of a text, special ones included."""
        return self._max_length

    @property
    def dimensions(self) -> int | None:
        """The length of an embedding. None for a classifier."""
        return self._model.head.width if isinstance(self._model.head, Recipe) else None

    @property
    def classes(self) -> tuple[str, ...]:
        """A classifier's labels. Empty for an embedding model."""
        return self._model.head.names if isinstance(self._model.head, Classes) else ()

    def embed(self, texts: str | Iterable[str]) -> Floats:
        """A float32 array, [texts, dimensions]. A lone string counts as a list of one."""
        self._require_embeddings()
        return self._run(self._tokenize(texts))

    def classify(self, texts: str | Iterable[str]) -> Classification:
        """Each text's likeliest label, and the probability of every class. A lone string counts as a list of one."""
        if not self.classes:
            raise ArgumentError(
                f"{self._id} is an embedding model, with no classes: use embed, or a Router with routes"
            )
        probabilities = self._run(self._tokenize(texts))
        return Classification([self.classes[best] for best in probabilities.argmax(axis=1)], probabilities)

    def _require_embeddings(self) -> int:
        """Their length. Raises ArgumentError for a classifier."""
        if self.dimensions is None:
            raise ArgumentError(f"{self._id} is a classifier, whose graph gives no embeddings")
        return self.dimensions

    def _limit_to(self, max_length: int) -> None:
        least, most = len(self._model.tokenizer.frame) + 1, self._model.length_limit or 2**31 - 1
        self._max_length = whole_number("max_length", max_length, least, most)
        self._model.tokenizer.truncate_at(self._max_length)

    def _tokenize(self, texts: str | Iterable[str]) -> list[list[int]]:
        if isinstance(texts, bytes | Mapping) or not isinstance(texts, Iterable):
            raise ArgumentError(f"texts must be a string or a list of strings, not {type(texts).__name__}")
        given = [texts] if isinstance(texts, str) else texts
        return [self._tokenize_one(text, f"text {index}") for index, text in enumerate(given)]

    def _tokenize_one(self, text: object, what: str) -> list[int]:
        text = check_text(text, what)
        if isinstance(recipe := self._model.head, Recipe):
            text = (recipe.prompt + text).lower() if recipe.lower_case else recipe.prompt + text
        if not (tokens := self._model.tokenizer.encode(text)):
            raise ArgumentError(f"{what} has no tokens, and this model adds none of its own")
        return tokens

    def _run(self, rows: Sequence[list[int]], before_batch: Callable[[], None] = lambda: None) -> Floats:
        """Each row's embedding or probabilities. `before_batch` may raise to give up."""
        contract, head = self._model.graph.contract, self._model.head
        results = np.empty((len(rows), self.dimensions or len(self.classes)), np.float32)
        sizes = [contract.fixed_length or len(row) for row in rows]
        budget = contract.fixed_rows * max(sizes, default=0) or self._batch_tokens
        for batch in length_batches(sizes, budget, max_rows=contract.fixed_rows, pad=contract.has_mask):
            before_batch()
            output = self._model.forward([rows[index] for index in batch])[: len(batch)]
            if isinstance(head, Classes):
                results[batch] = to_probabilities(output, head)
            else:
                results[batch] = to_embeddings(output, [len(rows[index]) for index in batch], head)
        return results
