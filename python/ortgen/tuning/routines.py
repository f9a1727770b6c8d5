"""Handing operations to the C++ program, as routines with packed weights."""

from ortgen import _core
from ortgen.tuning import operations as ops
from ortgen.tuning.graph import Graph
from ortgen.tuning.matrices import Matrix


class RoutineWriter:
    """Adds routines to `program`. `operations` is the whole model's, of which each routine has a part."""

    def __init__(self, graph: Graph, operations: ops.Operations, program: _core.TunedProgram) -> None:
        self._graph = graph
        self._operations = operations
        self._program = program
        self._matrices = [item.main for item in operations.values() if isinstance(item, ops.Linear)]
        self._packed: dict[int, _core.Projection] = {}  # By the matrix's id: equal ones may differ in bias.
        self._tables: dict[ops.Rotary, _core.RotaryTable] = {}
        # Beside quantised weights, a float16 cache loses nothing that can be measured.
        self._half_cache = any(matrix.quantised for matrix in self._matrices)

    def write(self, inputs: list[str], names: list[str]) -> None:
        routine = self._program.add_routine()
        values = {name: routine.input(self._operations[name].width) for name in inputs}
        for name in names:
            operation = self._operations[name]
            values[name] = self._add(routine, operation, [values[read] for read in operation.reads])

    def _add(self, routine: _core.Routine, step: ops.Operation, reads: list[_core.RoutineValue]) -> _core.RoutineValue:
        match step:
            case ops.TiedEmbedding():
                return routine.embedding(self._pack(next(item for item in self._matrices if item == step.table)))
            case ops.Linear():
                main = self._pack(step.main)
                multiplier = self._pack(step.multiplier) if step.multiplier else None
                return routine.linear(reads[0], main, step.activation, multiplier, reads[1] if reads[1:] else None)
            case ops.Norm():
                return routine.norm(reads[0], step.weight, step.bias, step.epsilon, step.centre)
            case ops.Activation():
                return routine.activation(reads[0], step.name)
            case ops.Arithmetic():
                if step.constant is None:
                    return routine.combine(step.multiply, reads[0], reads[1])
                return routine.combine_constant(step.multiply, reads[0], step.constant)
            case ops.Columns():
                return routine.columns(reads[0], step.first, step.width)
            case ops.Selection():
                return routine.selection(reads[0])
            case ops.Attention():
                query, key, value = zip(reads, step.starts, strict=True)
                cache = self._program.add_layer_cache(step.kv_heads, step.width // step.heads, self._half_cache)
                tables = [self._table(rotary) for rotary in step.rotary]
                return routine.attention(
                    query,
                    key,
                    value,
                    step.heads,
                    cache,
                    step.scale,
                    step.softcap,
                    step.window,
                    tables,
                    step.interleaved,
                )
        raise TypeError(f"{type(step).__name__} is not a step")

    def _pack(self, matrix: Matrix) -> _core.Projection:
        if id(matrix) not in self._packed:
            self._packed[id(matrix)] = matrix.pack(self._graph, self._program)
        return self._packed[id(matrix)]

    def _table(self, rotary: ops.Rotary) -> _core.RotaryTable:
        if rotary not in self._tables:
            cos, sin = self._graph.floats(rotary.cos), self._graph.floats(rotary.sin)
            self._tables[rotary] = _core.RotaryTable(cos.shape[1], cos, sin, rotary.beyond)
        return self._tables[rotary]
