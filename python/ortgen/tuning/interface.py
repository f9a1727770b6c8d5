"""What the compiler is told about a graph by whoever will run it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ortgen.config.spec import TensorNames
from ortgen.graph.onnx_messages import TensorProto

MERGED_SWITCH = "use_cache_branch"
"""The input by which a merged graph chooses between its branch that has a cache and the one that has none."""


@dataclass(frozen=True)
class Interface:
    """The names under which a graph is fed and read, and the changes to them that its runner can follow."""

    input_ids: str = TensorNames.input_ids
    attention_mask: str = TensorNames.attention_mask
    position_ids: str = TensorNames.position_ids
    logits: str = TensorNames.logits
    vocab_size: int = 0
    context_length: int = 0
    caches: Mapping[str, str] = field(default_factory=dict)
    """Each cache input with the output that is fed back to it: a layer's keys, its values, and so on."""
    kv_heads: int = 0
    head_size: int = 0
    """These two serve where the graph leaves a cache's sizes open."""
    may_page: bool = False
    """A batch plan and a paged cache may replace the mask and the cache of each layer."""
    may_select_logit_rows: bool = False
    """The graph may take `ortgen.logit_rows`, and give logits as [rows, vocab_size]."""
    may_share_cross_cache: bool = False
    """The graph may take one cross-attention cache for all the rows of a batch."""
    cross_inputs: frozenset[str] = frozenset()
    """The inputs that hold cross-attention's keys and values. A paged graph reads them from its conditioning."""
    cross_outputs: tuple[str, ...] = ()
    """If any, the graph must give only these, as [1, positions, width], and take only `conditioning_inputs`."""
    conditioning_inputs: frozenset[str] = frozenset()
    """Those for the features, and for an encoder's hidden states."""
    source_mask: str = ""
    """The input that marks the positions which cross-attention sees. It is fed ones."""
    is_encoder: bool = False
    """The graph has no cache, and any padding follows a row's tokens. Its outputs are not read at padding."""
    is_tower: bool = False
    """It is an encoder of images."""
    inputs_embeds: str = ""
    """If set, the input that holds each token's embedding."""
    on_device: bool = False
    """A device's provider runs every operation, so the limits of our kernels do not apply."""
    cache_bits: int | None = None
    """Of the numbers in the CPU's paged cache, if the user chose them."""
    threads: int = 1

    @property
    def float_types(self) -> tuple[int, ...]:
        """The types that activations and their constants may have.

        Our kernels compute in float32, so they take 16-bit activations only where no node is left between them.
        """
        halves = (
            (TensorProto.FLOAT16, TensorProto.BFLOAT16) if self.on_device or self.may_page or self.is_encoder else ()
        )
        return (TensorProto.FLOAT, *halves)
