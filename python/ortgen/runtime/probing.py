"""Whether a provider runs, and if it does not, whether the installation, the device or an option is at fault."""

import contextlib
import functools
import importlib
import importlib.util
import io
import os
import re
import threading

from ortgen import _core
from ortgen._errors import ModelError, OrtException
from ortgen.runtime import wheels
from ortgen.runtime.library import library_path, load_runtime

_REMEDIES = {
    "CUDA": f"install onnxruntime-gpu in place of onnxruntime: {wheels.SWITCH_TO_GPU_WHEEL}",
    "Dml": f"on Windows, install onnxruntime-directml in place of onnxruntime: {wheels.SWITCH_TO_DIRECTML_WHEEL}",
    "WebGpu": "install onnxruntime-ep-webgpu, and on Linux a Vulkan driver for your GPU",
}
_OTHER_REMEDY = "install a build of onnxruntime that has it, or pass its plugin to register_execution_provider_library"
_NEEDS = {  # of a provider that ONNX Runtime has
    "CUDA": f"an NVIDIA GPU, its driver, and the CUDA and cuDNN libraries, which `{wheels.INSTALL_GPU_WHEEL}` brings",
    "Dml": "a GPU whose driver has DirectX 12",
}
_preparing_cuda = threading.Lock()  # Registering rebuilds the provider's table of kernels, which a session reads.


def probe(name: str, options: dict[str, str]) -> str | None:
    """None if the provider runs a small graph with these options; otherwise what went wrong."""
    version, complaints = load_runtime(), ""
    try:
        if name == "WebGpu" and name not in _core.provider_names():
            _register_installed_webgpu()
        if name not in _core.provider_names():
            return f"ONNX Runtime {version} has no {name} provider with a device"
        if name == "CUDA":
            with _preparing_cuda:
                complaints = _preload_cuda_libraries()
                _register_built_in_cuda()
        _core.probe_provider(name, options)
    except (OrtException, ModelError) as error:
        return " ".join(f"{error} {complaints}".split())
    return None


def diagnose(name: str, options: dict[str, str]) -> str | None:
    """None if the provider runs with these options; otherwise the cause, found by trying them one at a time."""
    if not (failure := probe(name, options)):
        return None
    if bare_failure := probe(name, {}):
        if name == "CUDA" and (damage := damage_to_gpu_wheel()):
            return damage
        if name in _NEEDS and name in _core.provider_names():
            return f"ONNX Runtime has the provider, but it needs {_NEEDS[name]} ({bare_failure})"
        return f"{_REMEDIES.get(name, _OTHER_REMEDY)} ({bare_failure})"
    device = {key: value for key, value in options.items() if key == "device_id"}
    if device and (refusal := probe(name, device)):
        return f"device {device['device_id']} does not answer, although device 0 does ({refusal})"
    for key, value in options.items():
        if refusal := probe(name, device | {key: value}):
            return f"it refuses the provider option {key}={value!r} ({refusal})"
    return f"it refuses the provider options {', '.join(options)} together ({failure})"


def damage_to_gpu_wheel() -> str | None:
    """The cause and the remedy, if the CPU wheel has spoilt an installed onnxruntime-gpu."""
    load_runtime()
    installed = wheels.installed_wheels()
    if wheels.GPU_WHEEL not in installed or library_path() != wheels.wheel_library():
        return None
    if wheels.CPU_WHEEL in installed and "CUDA" not in _core.provider_names():
        return f"onnxruntime, the CPU wheel, has overwritten onnxruntime-gpu's library; {wheels.SWITCH_TO_GPU_WHEEL}"
    return wheels.why_files_are_missing()


@functools.cache
def _preload_cuda_libraries() -> str:
    """Load the CUDA and cuDNN that pip installed, which are on no search path. Returns any complaints."""
    if library_path().parent.name != "capi" or not importlib.util.find_spec("nvidia") or wheels.why_files_are_missing():
        return ""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    package = importlib.import_module("onnxruntime")  # It knows which libraries it needs.
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        package.preload_dlls()
    return re.sub(r"\x1b\[\d+m", "", printed.getvalue())  # Its warnings are coloured.


@functools.cache
def _register_built_in_cuda() -> None:
    """ONNX Runtime copies directly only to a provider that is registered. Otherwise each copy is a session's run."""
    for path in library_path().parent.glob("*onnxruntime_providers_cuda.*"):
        with contextlib.suppress(OrtException):  # If CUDA cannot run at all, the probe says why.
            _core.register_provider_library("ortgen.cuda", os.fsencode(path))


@functools.cache
def _register_installed_webgpu() -> None:
    if importlib.util.find_spec("onnxruntime_ep_webgpu"):
        path = importlib.import_module("onnxruntime_ep_webgpu").get_library_path()
        _core.register_provider_library("ortgen.webgpu", os.fsencode(path))
