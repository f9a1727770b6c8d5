"""Grouping texts of like length, so that little of a batch is padding."""

from collections.abc import Iterator, Sequence


def length_batches(
    lengths: Sequence[int], max_tokens: int, *, max_rows: int = 0, pad: bool = True
) -> Iterator[list[int]]:
    """Batches of indices into `lengths`, longest first, so that the first run sizes the memory for all.

    A batch has at most `max_tokens` once padded, unless one row alone has more, and `max_rows` unless that is 0. No row
    is padded by more than an eighth, or at all without `pad`.
    """
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        if batch:
            width = lengths[batch[0]]
            is_full = (len(batch) + 1) * width > max_tokens or len(batch) == max_rows
            if is_full or width - lengths[index] > (width // 8 if pad else 0):
                yield batch
                batch = []
        batch.append(index)
    if batch:
        yield batch


def packed_batches(lengths: Sequence[int], max_tokens: int) -> Iterator[list[int]]:
    """The same, for a model whose layers skip the padding: only real tokens count towards `max_tokens`.

    Padding still takes memory, so it may only multiply that limit by a few.
    """
    batch: list[int] = []
    tokens = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        if batch and (tokens + lengths[index] > max_tokens or len(batch) * lengths[batch[0]] > 4 * max_tokens):
            yield batch
            batch, tokens = [], 0
        batch.append(index)
        tokens += lengths[index]
    if batch:
        yield batch
