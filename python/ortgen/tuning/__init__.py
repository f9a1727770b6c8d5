"""The rewrite that puts a graph on ortgen's CPU kernels. It happens in memory: the files stay standard ONNX."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortgen import _core
from ortgen.graph.onnx_messages import ModelProto
from ortgen.tuning.graph import Graph, Unsupported
from ortgen.tuning.lowering import Interface, lower
from ortgen.tuning.paged import rewrite_whole
from ortgen.tuning.partial import rewrite_in_part


@dataclass(frozen=True)
class Tuning:
    """A rewritten graph and the program behind its nodes, or None for both; and why."""

    graph: bytes | None
    program: _core.TunedProgram | None
    reason: str


def tune(model: ModelProto, folder: Path, genai_config: dict[str, Any]) -> Tuning:
    """Rewrite as much of `model` as matches, in place. Its external data is in `folder`, and is not loaded yet."""
    if _core.instruction_sets() == ["portable"]:
        return Tuning(None, None, "this CPU has neither AVX2 nor NEON dot products")
    program = _core.TunedProgram()
    graph = Graph(model, folder)
    interface = Interface.of(genai_config)
    try:
        operations = lower(graph, interface)
    except Unsupported as obstacle:
        changes = rewrite_in_part(graph, interface, program)
        if not changes:
            return Tuning(None, None, str(obstacle))
        reason = f"in part ({', '.join(changes)}), because {obstacle}"
    else:
        rewrite_whole(graph, interface, operations, program)
        reason = f"every layer runs on the {program.instruction_set} kernels"
    return Tuning(model.SerializeToString(), program, reason)
