"""One cache for the layers that attend to the same keys and values, as Gemma 4's last ones do."""

from dataclasses import replace

from ortgen.tuning.operations.attention import Attention
from ortgen.tuning.operations.base import Operations


def share_caches(operations: Operations) -> Operations:
    """A layer whose cache would repeat an earlier one's reads that one instead."""
    owners: dict[object, int] = {}
    shared = dict(operations)
    for name, item in operations.items():
        if isinstance(item, Attention) and item.causal:
            heads = (item.kv_heads, item.width // item.heads)
            contents = (item.reads[1:], item.starts[1:], heads, item.window, item.rotary, item.interleaved)
            if contents in owners:
                shared[name] = replace(item, reads=item.reads[:1], cache_of=owners[contents])
            else:
                owners[contents] = len(owners)
    return shared
