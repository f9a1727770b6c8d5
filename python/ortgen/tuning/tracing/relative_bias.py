"""Recognising a bias on attention's scores that depends only on the head and the distance, as T5's and MPNet's do."""

import numpy as np

from ortgen.tuning.tracing.arrays import Array
from ortgen.tuning.tracing.expressions import Computed, Probe

# A bias grows in buckets, each at most about twice as far out as the last. One that stays the same out to this many
# times the distance of its last change has reached its last bucket.
_LEVEL_STRETCH = 3


def tabulate_bias(added: Array, shown: Array, probe: Probe, context_length: int) -> Computed | None:
    """The table that `Attention` takes, from the longest probe. None if that does not show how the bias ends.

    `added` is what the graph adds to the scores, and `shown` is false where that hides a position.
    """
    if added.ndim != 4 or added.shape[2:] != (probe.new, probe.total):
        return None
    # The last query has the keys furthest behind it, and the first has those furthest ahead.
    behind = added[0, :, -1][:, shown[0, 0, -1]]
    ahead = added[0, :, 0, probe.past :][:, shown[0, 0, 0, probe.past :]]
    if not (behind.size and ahead.size):
        return None
    reach = max(_last_change(behind[:, ::-1]), _last_change(ahead))
    if probe.total < context_length and _LEVEL_STRETCH * reach > probe.total:
        return None
    table = np.concatenate([behind, ahead[:, 1:]], axis=1)
    return Computed.of(table.take(behind.shape[1] - 1 + np.arange(-reach, reach + 1), axis=1, mode="clip"))


def _last_change(by_distance: Array) -> int:
    """The distance from which every head's bias stays the same."""
    return int(np.flatnonzero((by_distance != by_distance[:, -1:]).any(axis=0)).max(initial=-1)) + 1


def fits_table(added: Array, shown: Array, probe: Probe, table: Computed | None) -> bool:
    """Whether `added` is the table's bias, or else 0, wherever it hides nothing."""
    if table is None:
        return not added[shown].any()
    values, (heads, width) = table.compute(), table.proto.dims
    distances = np.arange(probe.total) - np.arange(probe.past, probe.total)[:, None]
    expected = values.take(distances + width // 2, axis=1, mode="clip")
    return added.ndim == 4 and added.shape[1] == heads and bool(((added == expected) | ~shown).all())
