"""From texts to an encoder's embeddings or probabilities, for `Encoder`, `Router` and the server."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from ortgen._arguments import check_text, thread_count, whole_number
from ortgen._errors import ArgumentError
from ortgen.loading import ModelSource
from ortgen.model.encoders import load_encoder
from ortgen.model.encoders.classes import Classes
from ortgen.model.encoders.recipe import Recipe
from ortgen.runtime.cores import default_threads
from ortgen.tasks.encoding.length_batches import length_batches
from ortgen.tasks.encoding.pooling import Floats, to_embeddings, to_probabilities

# Enough rows to keep the matrix products busy, and few enough for the activations to stay in the cache.
_BATCH_TOKENS_PER_THREAD = 256
# A GPU needs thousands of tokens a run to be kept busy.
_BATCH_TOKENS_ON_A_DEVICE = 8192


class EncoderRunner:
    """The arguments and attributes are `Encoder`'s."""

    def __init__(
        self,
        spec: ModelSource,
        threads: int | None,
        spin: bool,
        max_length: int | None,
        precision: str | None,
        device: str | None,
    ) -> None:
        threads = default_threads() if threads is None else thread_count(threads)
        if not isinstance(spin, bool):
            raise ArgumentError(f"spin must be True or False, not {spin!r}")
        self.model = model = load_encoder(spec, precision, threads, spin, device)
        self.id = os.fspath(spec)
        self.dimensions = model.head.width if isinstance(model.head, Recipe) else None
        self.classes = model.head.names if isinstance(model.head, Classes) else ()
        self._batch_tokens = (
            _BATCH_TOKENS_PER_THREAD * threads if model.device_type == "CPU" else _BATCH_TOKENS_ON_A_DEVICE
        )
        self.limit_to(model.default_length if max_length is None else max_length)

    def require_embeddings(self) -> int:
        """Their length. Raises ArgumentError for a classifier."""
        if self.dimensions is None:
            raise ArgumentError(f"{self.id} is a classifier, whose graph gives no embeddings")
        return self.dimensions

    def limit_to(self, max_length: int) -> None:
        least, most = len(self.model.tokenizer.frame) + 1, self.model.length_limit or 2**31 - 1
        self.max_length = whole_number("max_length", max_length, least, most)
        self.model.tokenizer.truncate_at(self.max_length)

    def tokenize(self, texts: str | Iterable[str]) -> list[list[int]]:
        if isinstance(texts, bytes | Mapping) or not isinstance(texts, Iterable):
            raise ArgumentError(f"texts must be a string or a list of strings, not {type(texts).__name__}")
        given = [texts] if isinstance(texts, str) else texts
        return [self.tokenize_one(text, f"text {index}") for index, text in enumerate(given)]

    def tokenize_one(self, text: object, what: str) -> list[int]:
        text = check_text(text, what)
        if isinstance(recipe := self.model.head, Recipe):
            text = (recipe.prompt + text).lower() if recipe.lower_case else recipe.prompt + text
        if not (tokens := self.model.tokenizer.encode(text)):
            raise ArgumentError(f"{what} has no tokens, and this model adds none of its own")
        return tokens

    def run(self, rows: Sequence[list[int]], before_batch: Callable[[], None] = lambda: None) -> Floats:
        """Each row's embedding or probabilities. `before_batch` may raise to give up."""
        shape, head = self.model.graph.shape, self.model.head
        results = np.empty((len(rows), self.dimensions or len(self.classes)), np.float32)
        sizes = [shape.fixed_length or len(row) for row in rows]
        budget = shape.fixed_rows * max(sizes, default=0) or self._batch_tokens
        for batch in length_batches(sizes, budget, max_rows=shape.fixed_rows, pad=shape.has_mask):
            before_batch()
            output = self.model.forward([rows[index] for index in batch])[: len(batch)]
            if isinstance(head, Classes):
                results[batch] = to_probabilities(output, head)
            else:
                results[batch] = to_embeddings(output, [len(rows[index]) for index in batch], head)
        return results
