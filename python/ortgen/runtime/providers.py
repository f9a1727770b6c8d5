"""Choosing execution providers, and saying what to install when one is absent."""

import functools
import importlib
import importlib.util
import os
import re
from typing import Any

from ortgen import _core
from ortgen._errors import ArgumentError, ModelError, OrtException
from ortgen.runtime.library import integer_variable, library_path, load_runtime

ProviderList = list[dict[str, dict[str, Any]]]
"""A config's provider_options: one object for each provider, with its name as the only key."""

GPU_DEVICES = ("cuda", "dml", "webgpu")
"""In the order that device="auto" tries them."""

_ORT_NAMES = ("CPU", "CUDA", "Dml", "WebGpu", "ROCM", "MIGraphX", "QNN", "OpenVINO", "VitisAI", "CoreML", "Xnnpack")
_BY_LOWER_CASE = {name.lower(): name for name in _ORT_NAMES} | {"directml": "Dml", "nvtensorrtrtx": "NvTensorRTRTX"}
_REMEDIES = {
    "CUDA": "install onnxruntime-gpu in place of onnxruntime, with an NVIDIA driver and the CUDA and cuDNN libraries",
    "Dml": "install onnxruntime-directml in place of onnxruntime, on Windows",
    "WebGpu": "install onnxruntime-ep-webgpu, and on Linux a Vulkan driver for your GPU",
}
_OTHER_REMEDY = "install a build of onnxruntime that has it, or pass its plugin to register_execution_provider_library"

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


def why_unavailable(name: str, options: dict[str, Any] | None = None) -> str | None:
    """None if the provider is in the loaded ONNX Runtime and a device answers; otherwise the reason."""
    version = load_runtime()
    name = canonical_name(name)
    try:
        if name == "WebGpu" and name not in _core.provider_names():
            _register_installed_webgpu()
        if name not in _core.provider_names():
            return f"ONNX Runtime {version} has no {name} provider with a device"
        if name == "CUDA":
            _preload_cuda_libraries()
        _core.probe_provider(name, {key: str(value) for key, value in _with_defaults(name, options or {}).items()})
    except (OrtException, ModelError) as error:
        return " ".join(str(error).split())
    return None


def choose_providers(configured: ProviderList, device: str | None) -> ProviderList:
    """The providers to load a model on: its config's, unless `device` says otherwise. Raises if one is absent."""
    wanted = {canonical_name(name): options for entry in configured for name, options in entry.items()}
    if device == "auto":
        device = next((gpu for gpu in GPU_DEVICES if why_unavailable(gpu) is None), "cpu")
    if device is not None:
        name, options = _parse_device(device)
        wanted = {name: wanted.get(name, {}) | options}
    # The CPU is always last, and nothing after it would get a node.
    chosen: ProviderList = []
    for name, options in wanted.items():
        if name == "CPU":
            break
        plain = {key: value for key, value in options.items() if isinstance(value, str) or key == "device_id"}
        if reason := why_unavailable(name, plain):
            raise ModelError(f"cannot run on {name}: {_REMEDIES.get(name, _OTHER_REMEDY)} ({reason})")
        chosen.append({name: _with_defaults(name, options)})
    return chosen


def _parse_device(device: object) -> tuple[str, dict[str, str]]:
    match = re.fullmatch(r"cpu|(cuda|dml|webgpu)(?::(\d{1,4}))?", device.lower()) if isinstance(device, str) else None
    if not match:
        raise ArgumentError(f"device must be 'cpu', 'cuda', 'cuda:N', 'dml', 'webgpu' or 'auto', not {device!r}")
    return canonical_name(match[1] or "cpu"), {"device_id": str(int(match[2]))} if match[2] else {}


def _with_defaults(name: str, options: dict[str, Any]) -> dict[str, Any]:
    return {"device_id": str(gpu_device_id())} | options if name == "CUDA" else options


@functools.cache
def _register_installed_webgpu() -> None:
    if importlib.util.find_spec("onnxruntime_ep_webgpu"):
        path = importlib.import_module("onnxruntime_ep_webgpu").get_library_path()
        _core.register_provider_library("ortgen.webgpu", os.fsencode(path))


@functools.cache
def _preload_cuda_libraries() -> None:
    """Load the CUDA and cuDNN that pip installed, which are on no search path. The wheel knows which it needs."""
    if library_path().parent.name == "capi" and importlib.util.find_spec("nvidia"):
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        importlib.import_module("onnxruntime").preload_dlls()
