"""A graph as the core takes it."""

from dataclasses import dataclass, field

from ortgen import _core
from ortgen.model.agreement import PositionLimit


@dataclass(frozen=True)
class PreparedGraph:
    """What the core makes a session from. cpp/model/graph.h describes the fields."""

    path: bytes
    data: bytes
    external: dict[str, bytes] = field(default_factory=dict)
    program: _core.TunedProgram | None = None
    attends_by_length: bool = False
    cache_in_place: bool = False
    scales_per_run: bool = False
    shares_conditioning: bool = False
    pages_on_device: bool = False
    captures_steps: bool = False
    rotary_switch_length: int = 0
    position_limit: PositionLimit | None = None
