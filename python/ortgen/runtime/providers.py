"""Choosing execution providers and their options."""

import json
import re
import warnings
from typing import Any

from ortgen._errors import ArgumentError, ModelError
from ortgen.runtime.cuda_arena import translate_arena_options
from ortgen.runtime.library import integer_variable
from ortgen.runtime.probing import damage_to_gpu_wheel, diagnose, probe
from ortgen.runtime.wheels import GPU_WHEEL, installed_wheels

ProviderList = list[dict[str, dict[str, Any]]]
"""A config's provider_options: one object for each provider, with its name as the only key."""

GPU_DEVICES = ("cuda", "dml", "webgpu")
"""In the order that device="auto" tries them."""

_ORT_NAMES = ("CPU", "CUDA", "Dml", "WebGpu", "ROCM", "MIGraphX", "QNN", "OpenVINO", "VitisAI", "CoreML", "Xnnpack")
_BY_LOWER_CASE = {name.lower(): name for name in _ORT_NAMES} | {"directml": "Dml", "nvtensorrtrtx": "NvTensorRTRTX"}

_gpu_device_id: int | None = None


def canonical_name(name: str) -> str:
    """ONNX Runtime's spelling of a provider, less "ExecutionProvider"."""
    short = re.sub("(?i)ExecutionProvider$", "", name)
    return _BY_LOWER_CASE.get(short.lower(), short)


def gpu_device_id() -> int:
    """The CUDA device for models that name none."""
    if _gpu_device_id is not None:
        return _gpu_device_id
    return integer_variable("ONNXRUNTIME_CUDA_DEVICE_ID", 0) or 0


def set_gpu_device_id(device_id: int) -> None:
    """Choose the CUDA device for models that name none."""
    global _gpu_device_id
    _gpu_device_id = device_id


def why_unavailable(name: str) -> str | None:
    """None if the provider is in the loaded ONNX Runtime and a device answers; otherwise the reason."""
    name = canonical_name(name)
    return probe(name, _final_options(name, {}))


def cuda_problem() -> str | None:
    """Why CUDA does not run, on a machine where onnxruntime-gpu is installed and so it is meant to."""
    return diagnose("CUDA", _final_options("CUDA", {})) if GPU_WHEEL in installed_wheels() else None


def choose_providers(configured: ProviderList, device: str | None) -> ProviderList:
    """The providers to load a model on: its config's, unless `device` says otherwise. Raises if one cannot run."""
    wanted = {canonical_name(name): options for entry in configured for name, options in entry.items()}
    if device is not None:
        name, options = parse_device(_first_device() if device == "auto" else device)
        wanted = {name: wanted.get(name, {}) | options}
    # The CPU is always last, and nothing after it would get a node.
    chosen: ProviderList = []
    for name, given in wanted.items():
        if name == "CPU":
            break
        # The config's parser deals with the rest: the hardware filter, and any value of a wrong type.
        scalars = {key: value for key, value in given.items() if isinstance(value, str | int | float)}
        options = _final_options(name, scalars)
        if cause := diagnose(name, options):
            raise ModelError(f"cannot run on {name}: {cause}")
        chosen.append({name: options | {key: value for key, value in given.items() if key not in scalars}})
    return chosen


def parse_device(device: object) -> tuple[str, dict[str, str]]:
    """The provider that a value of `device` other than "auto" names, and its device_id if it has a number."""
    match = re.fullmatch(r"cpu|(cuda|dml|webgpu)(?::(\d{1,4}))?", device.lower()) if isinstance(device, str) else None
    if not match:
        raise ArgumentError(f"device must be 'cpu', 'cuda', 'cuda:N', 'dml', 'webgpu' or 'auto', not {device!r}")
    return canonical_name(match[1] or "cpu"), {"device_id": str(int(match[2]))} if match[2] else {}


def gpu_of(device: str | None) -> str | None:
    """Which of GPU_DEVICES a value of `device` means, if any. Only "auto" looks at this machine."""
    if device == "auto":
        return next((gpu for gpu in GPU_DEVICES if why_unavailable(gpu) is None), None)
    name = "cpu" if device is None else parse_device(device)[0].lower()
    return name if name in GPU_DEVICES else None


def device_providers(device: str | None) -> ProviderList:
    """The provider_options that send a model to `device`, as onnxruntime-genai's builder spells them."""
    if device is None or (gpu := gpu_of(device)) is None:
        return []
    return [{gpu: {} if device == "auto" else parse_device(device)[1]}]


def _first_device() -> str:
    device = gpu_of("auto") or "cpu"
    if device != "cuda" and (damage := damage_to_gpu_wheel()):
        warnings.warn(f"running on {device}, not cuda: {damage}", stacklevel=5)
    return device


def _final_options(name: str, given: dict[str, Any]) -> dict[str, str]:
    """What ONNX Runtime is handed."""
    options = {key: value if isinstance(value, str) else json.dumps(value) for key, value in given.items()}
    return {"device_id": str(gpu_device_id())} | translate_arena_options(options) if name == "CUDA" else options
