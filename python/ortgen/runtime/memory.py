"""How much memory this process may have."""

from contextlib import suppress
from pathlib import Path

from ortgen import _os


def usable_memory(root: Path = Path("/")) -> int:
    """The machine's, in bytes, or the lowest limit of this process's cgroups. `root` holds proc/ and sys/."""
    limits = [_os.physical_memory()]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="replace").splitlines():
            _, controllers, group = line.split(":", 2)
            name, own = "memory.limit_in_bytes" if controllers else "memory.max", Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # It has no such controller, or says "max".
                    limits.append(int((root / "sys/fs/cgroup" / controllers / folder / name).read_bytes()))
    return min(limits)
