"""What the compiler is told about a graph by whoever will run it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Interface:
    """The names under which a graph is fed and read, and the changes to them that its runner can follow."""

    input_ids: str = "input_ids"
    attention_mask: str = "attention_mask"
    position_ids: str = "position_ids"
    logits: str = "logits"
    vocab_size: int = 0
    may_page: bool = False
    """A batch plan and a paged cache may replace the mask and the cache of each layer."""
    may_select_logit_rows: bool = False
    """The graph may take `ortgen.logit_rows`, and give logits as [rows, vocab_size]."""
    may_share_cross_cache: bool = False
    """The graph may take one cross-attention cache for all the rows of a batch."""
