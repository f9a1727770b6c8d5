"""Mixing channels into one."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

_SPAN_SECONDS = 4  # Over a syllable, ordinary stereo can be out of phase too.
_CANCELLED = 0.1  # The share of the energy below which an average has lost the sound.


def mix_to_mono(blocks: Iterable[Samples], rate: int) -> Iterator[Samples]:
    """The average of blocks of [channels, samples]. A channel that would cancel the others is inverted first."""
    for channels, alike in itertools.groupby(blocks, len):
        signs = np.ones(channels, np.float32)
        for index, span in enumerate(_joined(alike, _SPAN_SECONDS * rate)):
            with np.errstate(all="ignore"):  # The caller refuses what is not finite.
                if channels > 1 and (index == 0 or span.shape[1] >= rate // 2):
                    signs = _polarity(span, signs)
                mono = (span * signs[:, None]).mean(axis=0, dtype=np.float32)
            yield mono


def _joined(blocks: Iterable[Samples], length: int) -> Iterator[Samples]:
    """Blocks of at least `length` samples, and then the rest."""
    held, count = [], 0
    for block in blocks:
        held.append(block)
        if (count := count + block.shape[1]) >= length:
            yield _by_channel(held, count)
            held, count = [], 0
    if count:
        yield _by_channel(held, count)


def _by_channel(blocks: list[Samples], length: int) -> Samples:
    """Decoders interleave the channels. NumPy sums them several times faster when each lies in one piece."""
    return np.concatenate(blocks, axis=1, out=np.empty((len(blocks[0]), length), np.float32))


def _polarity(span: Samples, previous: Samples) -> Samples:
    """1 or -1 for each channel. An inversion takes strong evidence, and then lasts while it does any good."""
    centred = span - span.mean(axis=1, keepdims=True, dtype=np.float64)
    products = centred @ centred.T
    aligned = np.where(products[products.diagonal().argmax()] < 0, -1, 1).astype(np.float32)
    unchanged = products.sum()  # The energy of the channels' sum; with signs s, that is s @ products @ s.
    if unchanged < _CANCELLED * (aligned @ products @ aligned):
        return aligned if aligned[0] > 0 else -aligned
    return previous if previous @ products @ previous > unchanged else np.ones_like(previous)
