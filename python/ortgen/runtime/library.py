"""Finding ONNX Runtime's library, and how many threads to give it."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

from ortgen import _core
from ortgen._errors import ArgumentError, ModelError
from ortgen.runtime.wheels import wheel_library, why_files_are_missing


@functools.cache
def load_runtime() -> str:
    """Load ONNX Runtime and return its version. Raises ModelError if it is missing or too old."""
    return _core.load_ort(os.fsencode(library_path()))


def library_path() -> Path:
    """ONNX Runtime's shared library: the one that the environment names, or else the installed wheel's."""
    if named := os.environ.get("ONNXRUNTIME_SHARED_LIBRARY_PATH"):
        return Path(named)
    if found := wheel_library():
        return found
    absent = "ONNX Runtime was not found: run `pip install onnxruntime` or set ONNXRUNTIME_SHARED_LIBRARY_PATH"
    raise ModelError(why_files_are_missing() or absent)


def integer_variable(name: str, minimum: int) -> int | None:
    """The value of an environment variable, or None if it is unset or empty."""
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or int(text) < minimum:
        raise ArgumentError(f"{name} is {text!r}, but must be an integer of at least {minimum}")
    return int(text)


def default_threads() -> int:
    """$ONNXRUNTIME_INTRA_OP_NUM_THREADS, or else the physical cores that this process may use."""
    if chosen := integer_variable("ONNXRUNTIME_INTRA_OP_NUM_THREADS", 0):
        return chosen
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    return usable_cores(cpus, Path("/"))


def usable_cores(cpus: set[int], root: Path) -> int:
    """The physical cores among the logical `cpus`, within the cgroup's quota. `root` holds proc/ and sys/."""
    topology = root / "sys/devices/system/cpu"
    cores = {_read(topology / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu) for cpu in cpus}
    # Rounded down: threads that spin would use up a fractional share and all be throttled.
    return max(1, math.floor(min([len(cores), *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """The CPU limits of this process's cgroups and of their ancestors, in cores."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for ancestor in (relative, *relative.parents):
            folder = root / "sys/fs/cgroup" / controllers / ancestor
            version_1 = [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
            quota, period = _read(folder / "cpu.max").split() or version_1
            if quota.isdecimal() and period.isdecimal():
                yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
