"""Which of a graph's nodes a device leaves to the CPU."""

import warnings
from dataclasses import replace

from ortgen import _core
from ortgen.config.spec import ModelSpec
from ortgen.graph.graph import Graph

_HEAVY_OPERATORS = ("Attention", "MatMul", "Gemm")
_FORCED = "forceCpuNodeNames"


def avoid_wrong_kernels(spec: ModelSpec, graph: Graph) -> ModelSpec:
    """WebGPU's GroupQueryAttention silently ignores a soft cap, such as Gemma 2's. The CPU runs those nodes."""
    if not spec.session.providers or (provider := spec.session.providers[0]).name != "WebGpu":
        return spec
    names = [
        node.name
        for node in graph.nodes
        if node.op_type == "GroupQueryAttention" and any(item.name == "softcap" and item.f for item in node.attribute)
    ]
    if not names:
        return spec
    options = {**provider.options, _FORCED: "\n".join([*provider.options.get(_FORCED, "").splitlines(), *names])}
    providers = [replace(provider, options=options), *spec.session.providers[1:]]
    return replace(spec, session=replace(spec.session, providers=providers))


def warn_of_cpu_work(core: _core.Model, model_id: str) -> None:
    """Warn if attention or a product is among them."""
    heavy = [kind for kind in core.operators_left_to_cpu() if any(part in kind for part in _HEAVY_OPERATORS)]
    if not heavy:
        return
    remedy = "load the model's checkpoint on this device, or an export with float16 activations"
    if core.device_type == "WebGPU":
        remedy += "; attention with a soft cap needs another device"
    where = f"{core.device_type} leaves {', '.join(sorted(heavy))} of {model_id} to the CPU"
    warnings.warn(f"{where}, which is slow: {remedy}", stacklevel=5)
