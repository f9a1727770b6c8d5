"""ONNX Runtime's wheels. They all install into one folder, so that pip lets each damage the others."""

import importlib.metadata
import importlib.util
import sys
from pathlib import Path

from ortgen import _os

CPU_WHEEL, GPU_WHEEL, DIRECTML_WHEEL = "onnxruntime", "onnxruntime-gpu", "onnxruntime-directml"
INSTALL_GPU_WHEEL = f'pip install "{GPU_WHEEL}[cuda,cudnn]"'
SWITCH_TO_GPU_WHEEL = f"run `pip uninstall -y {CPU_WHEEL} {GPU_WHEEL}` and then `{INSTALL_GPU_WHEEL}`"
SWITCH_TO_DIRECTML_WHEEL = (
    f"run `pip uninstall -y {CPU_WHEEL} {DIRECTML_WHEEL}` and then `pip install {DIRECTML_WHEEL}`"
)


def wheel_library() -> Path | None:
    """The installed shared library, if there is one."""
    for folder in _package_folders():
        for pattern in _os.ORT_LIBRARY_PATTERNS:
            if found := sorted((folder / "capi").glob(pattern), key=lambda path: path.stat().st_mtime):
                return found[-1]
    return None


def installed_wheels() -> set[str]:
    """Those that pip has on record beside the package. Any in another folder of sys.path are hidden by it."""
    path = [str(folder.parent) for folder in _package_folders()] or sys.path
    names = (CPU_WHEEL, GPU_WHEEL, DIRECTML_WHEEL)
    return {name for name in names if any(importlib.metadata.distributions(name=name, path=path))}


def why_files_are_missing() -> str | None:
    """The cause and the remedy, if a wheel is on record but its files are gone."""
    has_python_files = any((folder / "__init__.py").exists() for folder in _package_folders())
    if (has_python_files and wheel_library()) or not (wheels := installed_wheels()):
        return None
    if GPU_WHEEL in wheels:
        kept, removed, remedy = GPU_WHEEL, CPU_WHEEL, SWITCH_TO_GPU_WHEEL
    elif DIRECTML_WHEEL in wheels:
        kept, removed, remedy = DIRECTML_WHEEL, CPU_WHEEL, SWITCH_TO_DIRECTML_WHEEL
    else:
        kept, removed, remedy = CPU_WHEEL, GPU_WHEEL, f"run `pip install --force-reinstall --no-deps {CPU_WHEEL}`"
    return f"{kept} is installed, but its files are gone, as uninstalling {removed} takes them along; {remedy}"


def _package_folders() -> list[Path]:
    # Found without importing the package, whose extension is a second copy of the runtime.
    package = importlib.util.find_spec("onnxruntime")
    return [Path(folder) for folder in (package and package.submodule_search_locations) or []]
