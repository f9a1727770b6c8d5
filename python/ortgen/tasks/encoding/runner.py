"""From texts to an encoder's embeddings or probabilities, for `Encoder`, `Router` and the server."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from ortgen._arguments import check_text, thread_count, whole_number
from ortgen._errors import ArgumentError
from ortgen.loading import ModelSource
from ortgen.model.encoders import load_encoder
from ortgen.model.encoders.classes import Classes
from ortgen.model.encoders.recipe import Recipe
from ortgen.model.encoders.tokenizer import Row
from ortgen.runtime.cores import default_threads
from ortgen.tasks.encoding.length_batches import length_batches, packed_batches
from ortgen.tasks.encoding.pooling import Floats, to_embeddings, to_probabilities

# Enough rows to keep the matrix products busy, and few enough for the activations to stay in the cache.
_BATCH_TOKENS_PER_THREAD = 256
_PACKED_TOKENS_PER_THREAD = 512  # Our layers reuse their buffers and hold no matrix of scores, so more rows fit.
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
        self.width = self.dimensions or len(self.classes)
        per_thread = _PACKED_TOKENS_PER_THREAD if model.skips_padding else _BATCH_TOKENS_PER_THREAD
        self.batch_tokens = per_thread * threads if model.device_type == "CPU" else _BATCH_TOKENS_ON_A_DEVICE
        self.limit_to(model.default_length if max_length is None else max_length)

    def require_embeddings(self) -> int:
        """Their length. Raises ArgumentError for a classifier."""
        if self.dimensions is None:
            raise ArgumentError(f"{self.id} is a classifier or a reranker, whose graph gives no embeddings")
        return self.dimensions

    def require_classes(self) -> None:
        """Raises ArgumentError unless the model gives each text the probabilities of classes."""
        if not isinstance(head := self.model.head, Classes):
            raise ArgumentError(f"{self.id} is an embedding model, with no classes: use embed, or a Router with routes")
        if head.is_regression:
            raise ArgumentError(f"{self.id} is a regression model, which has no classes: it can only rerank")

    def require_scores(self) -> None:
        """Raises ArgumentError unless the model can score pairs."""
        if not self.classes:
            raise ArgumentError(f"{self.id} is an embedding model; reranking needs a cross-encoder, which reads pairs")
        if len(self.classes) > 2:
            raise ArgumentError(f"{self.id} has {len(self.classes)} classes; a reranker has one score, or two classes")
        if self.max_length < (least := self.model.tokenizer.pair_overhead + 2):
            raise ArgumentError(f"max_length is {self.max_length}, and a pair needs at least {least}")

    def limit_to(self, max_length: int) -> None:
        least, most = len(self.model.tokenizer.frame) + 1, self.model.length_limit or 2**31 - 1
        self.max_length = whole_number("max_length", max_length, least, most)

    def tokenize(self, texts: str | Iterable[str], prompt: str | None = None) -> list[Row]:
        """`prompt` is as for `text_tokenizer`."""
        tokenize = self.text_tokenizer(prompt)
        return [tokenize(text, f"text {index}") for index, text in enumerate(_as_texts(texts, "texts"))]

    def text_tokenizer(self, prompt: str | None) -> Callable[[object, str], Row]:
        """Takes a text, and what to call it in an error. Without a `prompt`, an embedding model has its default."""
        tokenizer, head = self.model.tokenizer, self.model.head
        recipe = head if isinstance(head, Recipe) else Recipe(0, (), ())
        if prompt is None:
            prompt = self.model.prompts.default if recipe is head else ""
        fold: Callable[[str], str] = str.lower if recipe.lower_case else str
        unpooled = 0 if recipe.pools_prompt else tokenizer.prompt_length(fold(prompt), self.max_length)

        def tokenize(text: object, what: str) -> Row:
            if not (tokens := tokenizer.encode(fold(prompt + check_text(text, what)), self.max_length)):
                raise ArgumentError(f"{what} has no tokens, and this model adds none of its own")
            return Row(tokens, unpooled=min(unpooled, len(tokens) - 1))

        return tokenize

    def tokenize_pairs(
        self, query: str, documents: str | Iterable[str], document_limit: int | None = None
    ) -> list[Row]:
        """The query with each document, of which at most `document_limit` tokens are read."""
        query = self.model.prompts.default + check_text(query, "the query")
        texts = (check_text(text, f"document {i}") for i, text in enumerate(_as_texts(documents, "documents")))
        rows = list(self.model.tokenizer.encode_pairs(query, texts, self.max_length, document_limit))
        if not all(row.tokens for row in rows):
            raise ArgumentError("the query and a document have no tokens, and this model adds none of its own")
        return rows

    def run(self, rows: Sequence[Row]) -> Floats:
        """Each row's embedding or probabilities."""
        head, results = self.model.head, np.empty((len(rows), self.width), np.float32)
        for indices in self._batches([len(row.tokens) for row in rows]):
            batch = [rows[index] for index in indices]
            output = self.model.forward([row.tokens for row in batch], [row.types for row in batch])[: len(batch)]
            results[indices] = (
                to_probabilities(output, head) if isinstance(head, Classes) else to_embeddings(output, batch, head)
            )
        return results

    def _batches(self, lengths: list[int]) -> Iterator[list[int]]:
        shape = self.model.graph.shape
        if self.model.skips_padding and not (shape.fixed_rows or shape.fixed_length):
            return packed_batches(lengths, self.batch_tokens)
        sizes = [shape.fixed_length or length for length in lengths]
        budget = shape.fixed_rows * max(sizes, default=0) or self.batch_tokens
        return length_batches(sizes, budget, max_rows=shape.fixed_rows, pad=shape.has_mask)


def to_scores(probabilities: Floats) -> Floats:
    """A reranker's one probability for each pair. Of two classes, the second stands for a match."""
    return probabilities[:, -1].copy()


def best_first(scores: Floats) -> list[int]:
    """The indices of the scores. Of two that tie, the earlier comes first."""
    return list(map(int, np.argsort(-scores, kind="stable")))


def _as_texts(texts: object, what: str) -> Iterable[object]:
    if isinstance(texts, bytes | Mapping) or not isinstance(texts, Iterable):
        raise ArgumentError(f"{what} must be a string or a list of strings, not {type(texts).__name__}")
    return [texts] if isinstance(texts, str) else texts
