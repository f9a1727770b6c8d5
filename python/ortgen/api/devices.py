"""Which devices can run a model. Each probe runs a small graph on the device."""

import os
from pathlib import Path

from ortgen import _core
from ortgen._arguments import count
from ortgen._errors import ArgumentError
from ortgen.runtime import providers
from ortgen.runtime.library import load_runtime


def available_devices() -> list[str]:
    """The values of `Model`'s `device` that work on this machine, besides "auto"."""
    return ["cpu", *(device for device in providers.GPU_DEVICES if providers.why_unavailable(device) is None)]


def is_cuda_available() -> bool:
    """Whether the loaded ONNX Runtime has the CUDA provider and the current GPU answers."""
    return providers.why_unavailable("cuda") is None


def is_dml_available() -> bool:
    """Whether the loaded ONNX Runtime has the DirectML provider and a device answers."""
    return providers.why_unavailable("dml") is None


def is_webgpu_available() -> bool:
    """Whether the WebGPU provider is built in or installed as a plugin, and a device answers."""
    return providers.why_unavailable("webgpu") is None


def is_rocm_available() -> bool:
    """Whether the loaded ONNX Runtime has the ROCm provider and a device answers."""
    return providers.why_unavailable("rocm") is None


def is_qnn_available() -> bool:
    """Whether the loaded ONNX Runtime has the QNN provider and it starts."""
    return providers.why_unavailable("qnn") is None


def is_openvino_available() -> bool:
    """Whether the loaded ONNX Runtime has the OpenVINO provider and it starts."""
    return providers.why_unavailable("openvino") is None


def set_current_gpu_device_id(device_id: int) -> None:
    """Choose the CUDA device for models loaded from now on that do not name one."""
    providers.set_gpu_device_id(count("the device id", device_id))


def get_current_gpu_device_id() -> int:
    """The id last set, or else $ONNXRUNTIME_CUDA_DEVICE_ID, or else 0."""
    return providers.gpu_device_id()


def register_execution_provider_library(name: str, path: str | os.PathLike[str]) -> None:
    """Load a plugin provider's library, so that a config can name its provider."""
    if not Path(path).is_file():
        raise ArgumentError(f"the provider library {path} was not found")
    load_runtime()
    _core.register_provider_library(name, os.fsencode(Path(path).absolute()))


def unregister_execution_provider_library(name: str) -> None:
    """Unload a plugin provider's library. Raises while a model on any device but the CPU is alive."""
    load_runtime()
    _core.unregister_provider_library(name)
