"""How many threads a model gets unless it is told."""

import math
from collections.abc import Iterator
from pathlib import Path

from ortgen import _os
from ortgen.runtime.library import integer_variable

_CPUS = "sys/devices/system/cpu"
_ENOUGH_FAST_CORES = 4  # A chip with fewer has most of its speed in the others.


def default_threads() -> int:
    """$ONNXRUNTIME_INTRA_OP_NUM_THREADS, or else the physical cores that this process may use."""
    if chosen := integer_variable("ONNXRUNTIME_INTRA_OP_NUM_THREADS", 0):
        return chosen
    cpus = _os.allowed_cpus()
    if counts := _os.physical_cores(cpus):
        return _worth_using(*counts)
    return usable_cores(cpus, Path("/"))


def usable_cores(cpus: set[int], root: Path) -> int:
    """The physical cores among the logical `cpus`, within the cgroup's quota. `root` holds proc/ and sys/."""
    fast, every = (_physical_cores(some, root) for some in (_performance_cpus(cpus, root), cpus))
    # Rounded down: threads that spin would use up a fractional share and all be throttled.
    return max(1, math.floor(min([_worth_using(fast, every), *_quotas(root)])))


def _worth_using(fast: int, every: int) -> int:
    """Efficiency cores are left out: every product would wait for the slowest thread's last task."""
    return fast if fast >= _ENOUGH_FAST_CORES else max(1, every)


def _physical_cores(cpus: set[int], root: Path) -> int:
    return len({_read(root / _CPUS / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu) for cpu in cpus})


def _performance_cpus(cpus: set[int], root: Path) -> set[int]:
    """Linux lists a hybrid Intel chip's performance cores, and gives each core of an Arm chip a capacity."""
    if listed := _read(root / "sys/devices/cpu_core/cpus"):
        ranges = [[int(end) for end in part.split("-")] for part in listed.split(",")]
        return {cpu for cpu in cpus if any(ends[0] <= cpu <= ends[-1] for ends in ranges)}
    capacities = {cpu: int(_read(root / _CPUS / f"cpu{cpu}/cpu_capacity") or 0) for cpu in cpus}
    return {cpu for cpu, capacity in capacities.items() if 2 * capacity >= max(capacities.values())}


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
