"""The last stage, for a device: the graph with PagedAttention over a flat list of tokens, and a shortlist per row.

cpp/decoders/paged/device_backend.cc feeds it. Every node that is added is cheap on CUDA, and can be captured.
"""

from collections.abc import Sequence

import numpy as np

from ortgen.graph.graph import Constant, Graph
from ortgen.graph.graph_file import GraphFile
from ortgen.graph.onnx_messages import NodeProto, TensorProto, declare, make_node
from ortgen.tuning.interface import Interface
from ortgen.tuning.nodes import Unsupported
from ortgen.tuning.operations.attention import Attention, RotaryTable
from ortgen.tuning.operations.base import Operations, needed_for

_SHORTLIST_SIZE = 64  # On CUDA, TopK takes ten times as long for 1,024.
_EXACT_FLOATS = 1 << 24  # Token ids come back as float32.

_TOKENS, _POSITIONS, _ENDS, _PASTS, _BLOCKS, _BOUNDS, _ROWS, _SCALES = (
    f"ortgen.{name}" for name in ("tokens", "positions", "ends", "pasts", "blocks", "bounds", "logit_rows", "scales")
)
_TABLE_ROWS = "ortgen.table_rows"


def emit_device_graph(file: GraphFile, operations: Operations, interface: Interface) -> bytes:
    """Rewrite a graph that is understood whole. If it raises Unsupported, `file` is unchanged."""
    operations = needed_for(operations, [interface.logits])
    layers = {name: item for name, item in operations.items() if isinstance(item, Attention)}
    cache_type = _cache_type(file.graph, next(iter(layers)))
    if interface.vocab_size > _EXACT_FLOATS:
        raise Unsupported(f"its vocabulary has more than {_EXACT_FLOATS} tokens")
    for short, long in (layer.rotary for layer in layers.values() if len(layer.rotary) > 1):
        forms = {(each.proto.data_type, each.proto.dims[1]) for each in (short.cos, short.sin, long.cos, long.sin)}
        if len(forms) > 1 or not short.cos.proto.dims[0] >= long.above_length == file.facts.rotary_switch_length:
            raise Unsupported("its short and long rotary tables cannot be stacked")

    writer = _Writer(file, operations, flat=len(file.facts.inputs[interface.input_ids]) == 1)
    writer.read_tokens({interface.input_ids: _TOKENS, interface.position_ids: _POSITIONS})
    writer.select_rows(after=next(reversed(layers)))
    for index, (name, attention) in enumerate(layers.items()):
        writer.attend(name, attention, index, cache_type)
    writer.shortlist(interface.logits, interface.vocab_size)
    file.graph.commit()
    return file.model.SerializeToString()


def _cache_type(graph: Graph, attention: str) -> int:
    node = graph.producer(attention)
    types = {value.name: value.type.tensor_type.elem_type for value in graph.proto.input}
    found = types.get(node.input[3]) if node else None
    if found not in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        raise Unsupported("its activations are not float16 or bfloat16")
    return found


class _Writer:
    """Edits the graph. A value keeps its shape: [tokens, width] if `flat`, else [1, tokens, width].

    The numbers of tokens and of rows have names, as ONNX Runtime fuses only values that it knows to be of one shape.
    """

    def __init__(self, file: GraphFile, operations: Operations, *, flat: bool) -> None:
        self._graph, self._operations, self._folder = file.graph, operations, file.path.parent
        self._batch = [] if flat else [1]
        self._names: dict[Constant, str] = {constant: name for name, constant in file.graph.constants.items()}
        self._chosen_tables: dict[tuple[RotaryTable, ...], list[str]] = {}
        self._proto = proto = file.graph.proto
        file.graph.clear_declarations()
        proto.input.extend(declare(name, TensorProto.INT32, [None]) for name in (_ENDS, _PASTS))
        proto.input.append(declare(_ROWS, TensorProto.INT32, ["rows"]))
        proto.input.append(declare(_BLOCKS, TensorProto.INT32, [None, None]))
        proto.input.append(declare(_BOUNDS, TensorProto.INT32, [3]))
        proto.input.append(declare(_SCALES, TensorProto.FLOAT, [None, 1]))

    def read_tokens(self, renamed: dict[str, str]) -> None:
        """Embeddings take int32 indices, as WebGPU has few operators for int64."""
        used = set()
        for name, operation in self._operations.items():
            if not operation.reads and (lookup := self._graph.producer(name)):
                lookup.input[1] = renamed[lookup.input[1]]
                used.add(lookup.input[1])
        shape: list[int | str] = [*self._batch, "tokens"]
        self._proto.input.extend(declare(name, TensorProto.INT32, shape) for name in sorted(used))

    def select_rows(self, after: str) -> None:
        """After the last attention no row affects another, so those that need no logits are dropped there."""
        late, crossing = {after}, dict[str, str]()
        for name, operation in self._operations.items():
            if not late.isdisjoint(operation.reads):
                late.add(name)
        late.remove(after)
        for node in filter(None, map(self._graph.producer, late)):
            for index, read in enumerate(node.input):
                if read in self._operations and read not in late:
                    node.input[index] = crossing.setdefault(read, f"{read}/selected")
        axis = len(self._batch)
        self._graph.splice({new: [make_node("Gather", [old, _ROWS], new, axis=axis)] for old, new in crossing.items()})

    def attend(self, name: str, attention: Attention, layer: int, cache_type: int) -> None:
        nodes: list[NodeProto] = []
        packed = any(attention.starts)
        qkv = [
            self._reshape(nodes, read, f"{name}/{role}", [-1, self._operations[read].width])
            for role, read in zip("q" if packed else "qkv", attention.reads, strict=False)
        ]
        if attention.head_norms:
            qkv = self._normalise_heads(nodes, qkv, name, attention)
        caches = [f"ortgen.cache.{2 * layer + part}" for part in (0, 1)]
        rotary = self._rotary_tables(nodes, attention.rotary)
        optional = [*_padded(rotary, 3), self._names[attention.sinks.source] if attention.sinks else ""]
        reads = [*_padded(qkv, 3), *caches, _ENDS, _PASTS, _BLOCKS, *_padded(optional, 8), _BOUNDS]
        node = make_node(
            "PagedAttention",
            reads,
            f"{name}/flat",
            "com.microsoft",
            num_heads=attention.heads,
            kv_num_heads=attention.kv_heads,
            scale=attention.scale,
            softcap=attention.softcap,
            local_window_size=attention.window or -1,
            do_rotary=int(bool(rotary)),
            rotary_interleaved=int(attention.interleaved),
        )
        node.output.extend(f"{cache}.written" for cache in caches)
        shape = [None, None, attention.kv_heads, attention.width // attention.heads]
        self._proto.input.extend(declare(cache, cache_type, shape) for cache in caches)
        self._proto.output.extend(declare(written, cache_type, shape) for written in node.output[1:])
        nodes.append(node)
        self._reshape(nodes, node.output[0], name, [*self._batch, -1, attention.width])
        self._proto.value_info.append(declare(name, cache_type, [*self._batch, "tokens", attention.width]))
        self._graph.splice({name: nodes})

    def shortlist(self, logits: str, vocab_size: int) -> None:
        """See `Shortlist` in cpp/runtime/shortlist.h. The sum stands in for ReduceLogSumExp, which is slow on CUDA."""
        nodes: list[NodeProto] = []

        def add(op_type: str, reads: list[str], name: str, **numbers: int) -> str:
            nodes.append(make_node(op_type, reads, f"ortgen.{name}", "", **numbers))
            return nodes[-1].output[0]

        size = min(_SHORTLIST_SIZE, vocab_size)
        zero, one = self._integers("ortgen.zero", [0]), self._integers("ortgen.one", [1])
        rows = self._reshape(nodes, logits, "ortgen.rows", [-1, vocab_size])
        floats = add("Cast", [rows], "logits", to=TensorProto.FLOAT)
        best = add("TopK", [floats, self._integers("ortgen.size", [size])], "best", axis=1)
        nodes[-1].output.append("ortgen.best_ids")
        ids = add("Cast", ["ortgen.best_ids"], "best_tokens", to=TensorProto.FLOAT)
        shifted = add("Sub", [floats, add("Slice", [best, zero, one, one], "peak")], "shifted")
        weights = add("Exp", [add("Mul", [shifted, _SCALES], "scaled")], "weights")
        # For parts of unequal widths, CUDA's Concat reads pointers from host memory that a later run may reuse.
        total = add("ReduceSum", [weights, one], "total")
        totals = add("Expand", [total, self._integers("ortgen.width", [1, size])], "totals")
        shortlist = add("Concat", [best, ids, totals], "shortlist", axis=1)
        self._proto.output.append(declare(floats, TensorProto.FLOAT, [None, vocab_size]))
        self._proto.output.append(declare(shortlist, TensorProto.FLOAT, [None, 3 * size]))
        self._graph.splice({shortlist: nodes})

    def _rotary_tables(self, nodes: list[NodeProto], tables: tuple[RotaryTable, ...]) -> list[str]:
        """The cosines and sines. LongRoPE's two pairs are stacked and an input picks rows, as no If can be captured."""
        if len(tables) < 2:
            return [self._names[constant] for table in tables for constant in (table.cos, table.sin)]
        if not self._chosen_tables:
            self._proto.input.append(declare(_TABLE_ROWS, TensorProto.INT32, [None]))
        if tables not in self._chosen_tables:
            short, long = tables
            self._chosen_tables[tables] = names = [
                f"ortgen.{part}.{len(self._chosen_tables)}" for part in ("cos", "sin")
            ]
            for name, first, second in zip(names, (short.cos, short.sin), (long.cos, long.sin), strict=True):
                both = np.concatenate([first.read(self._folder)[: long.above_length], second.read(self._folder)])
                self._proto.initializer.add(
                    name=f"{name}/both", data_type=second.proto.data_type, dims=both.shape, raw_data=both.tobytes()
                )
                nodes.append(make_node("Gather", [f"{name}/both", _TABLE_ROWS], name))
        return self._chosen_tables[tables]

    def _normalise_heads(self, nodes: list[NodeProto], qkv: list[str], name: str, attention: Attention) -> list[str]:
        """As nodes of their own, since WebGPU's PagedAttention takes no norms."""
        size = attention.width // attention.heads
        widths = [attention.width, attention.kv_heads * size, attention.kv_heads * size]
        if len(qkv) == 1:
            packed, qkv = qkv[0], [f"{name}/{role}_part" for role in "qkv"]
            for part, start, width in zip(qkv, attention.starts, widths, strict=True):
                bounds = {"start": start, "end": start + width, "axis": 1}
                limits = [self._integers(f"{part}/{key}", [value]) for key, value in bounds.items()]
                nodes.append(make_node("Slice", [packed, *limits], part))
        normalised = []
        for part, weight, width in zip(qkv, attention.head_norms, widths, strict=False):
            reads = [self._reshape(nodes, part, f"{part}/heads", [-1, size]), weight]
            epsilon = attention.head_norm_epsilon
            nodes.append(make_node("SimplifiedLayerNormalization", reads, f"{part}/norm", axis=-1, epsilon=epsilon))
            normalised.append(self._reshape(nodes, f"{part}/norm", f"{part}/joined", [-1, width]))
        return [*normalised, qkv[2]]

    def _reshape(self, nodes: list[NodeProto], source: str, name: str, shape: Sequence[int]) -> str:
        nodes.append(make_node("Reshape", [source, self._integers(f"{name}/ortgen.shape", shape)], name))
        return name

    def _integers(self, name: str, values: Sequence[int]) -> str:
        self._proto.initializer.add(name=name, data_type=TensorProto.INT64, dims=[len(values)], int64_data=values)
        return name


def _padded(names: list[str], count: int) -> list[str]:
    return names + [""] * (count - len(names))
