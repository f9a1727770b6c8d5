"""From an encoder's raw output to embeddings or probabilities."""

from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from ortgen.model.encoders.classes import Classes
from ortgen.model.encoders.recipe import Dense, Recipe
from ortgen.model.encoders.tokenizer import Row

Floats = npt.NDArray[np.float32]

# Each takes the vectors that are pooled, [tokens, width], and the position of the first.
_POOLING: dict[str, Callable[[Floats, int], npt.ArrayLike]] = {
    "cls": lambda tokens, _: tokens[0],
    "max": lambda tokens, _: tokens.max(axis=0),
    "mean": lambda tokens, _: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens, _: tokens.sum(axis=0) / np.sqrt(len(tokens)),
    "weightedmean": lambda tokens, first: np.average(tokens, axis=0, weights=first + np.arange(1, len(tokens) + 1)),
    "lasttoken": lambda tokens, _: tokens[-1],
}


def to_embeddings(output: Floats, rows: Sequence[Row], recipe: Recipe) -> Floats:
    """One vector for each row of a batch."""
    vectors = output
    if recipe.pooling:
        vectors = np.array([_pool(*pair, recipe.pooling) for pair in zip(output, rows, strict=True)], np.float32)
    for layer in recipe.layers:
        if isinstance(layer, Dense):
            vectors = dot_products(vectors, layer.weight) + layer.bias
            vectors = np.tanh(vectors) if layer.tanh else vectors
        else:
            vectors = unit_length(vectors)
    return vectors


def _pool(padded: Floats, row: Row, modes: Sequence[str]) -> npt.ArrayLike:
    tokens = padded[row.unpooled : len(row.tokens)]
    return np.hstack([_POOLING[mode](tokens, row.unpooled) for mode in modes])


def to_probabilities(logits: Floats, classes: Classes) -> Floats:
    """A softmax over each row, or a sigmoid of each logit."""
    totals = np.logaddexp(0, logits) if classes.independent else np.logaddexp.reduce(logits, axis=1, keepdims=True)
    probabilities: Floats = np.exp(logits - totals)
    return probabilities


def unit_length(vectors: Floats) -> Floats:
    """Each row scaled to length 1. A row of zeros stays as it is."""
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return scaled


def dot_products(left: Floats, right: Floats) -> Floats:
    """`left @ right.T`, without BLAS, whose own threads would wake and then spin."""
    products: Floats = np.einsum("ik,jk->ij", left, right)
    return products
