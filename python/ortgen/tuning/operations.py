"""A decoder as row-wise operations. Each makes one [tokens, width] matrix from those that `reads` names."""

from dataclasses import dataclass

from ortgen.tuning.matrices import Floats, Matrix


@dataclass(frozen=True, eq=False)
class Operation:
    width: int
    reads: tuple[str, ...]


Operations = dict[str, Operation]
"""By the name of the result, in the order they run. The last makes the logits."""


@dataclass(frozen=True, eq=False)
class Lookup(Operation):
    """An embedding that ONNX Runtime goes on looking up: it maps the file, and touches only the rows it needs."""


@dataclass(frozen=True, eq=False)
class TiedEmbedding(Operation):
    """An embedding that is read from the packed matrix of the head."""

    table: Matrix


@dataclass(frozen=True, eq=False)
class Linear(Operation):
    """activation(reads[0] @ main) * (reads[0] @ multiplier) + reads[1]"""

    main: Matrix
    activation: str = ""
    multiplier: Matrix | None = None


@dataclass(frozen=True, eq=False)
class Norm(Operation):
    """Of the whole row, or of each head if the weight is shorter. Layer norm if `centre`, else RMS norm."""

    weight: Floats
    bias: Floats | None
    epsilon: float
    centre: bool


@dataclass(frozen=True, eq=False)
class Activation(Operation):
    name: str


@dataclass(frozen=True, eq=False)
class Arithmetic(Operation):
    """The sum or product of two matrices, or of one and a constant row."""

    multiply: bool
    constant: Floats | None = None


@dataclass(frozen=True, eq=False)
class Columns(Operation):
    first: int


@dataclass(frozen=True, eq=False)
class Selection(Operation):
    """Keeps the rows that need logits."""


@dataclass(frozen=True)
class Rotary:
    """The names of a pair of tables, and the sequence length above which they apply."""

    cos: str
    sin: str
    beyond: int = 0


@dataclass(frozen=True, eq=False)
class Attention(Operation):
    """Reads queries, keys and values, each from its column in `starts`."""

    starts: tuple[int, int, int]
    heads: int
    kv_heads: int
    scale: float
    softcap: float
    window: int
    rotary: tuple[Rotary, ...]
    interleaved: bool
