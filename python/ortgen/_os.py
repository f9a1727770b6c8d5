"""Everything that Python must do differently on Linux, macOS and Windows. cpp/os/ is the same for C++.

It imports nothing of ortgen's, since a helper process runs it alone.
"""

import contextlib
import errno
import functools
import glob
import os
import select
import shlex
import signal
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import socket

ORT_LIBRARY_PATTERNS = ("libonnxruntime.so*", "libonnxruntime*.dylib", "onnxruntime.dll")

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import struct
    from ctypes import wintypes

    END_OF_INPUT_KEY = "Ctrl-Z, Enter"
    # asyncio's usual loop there stops listening for good if a client resets early. The other takes only 512 sockets.
    NEEDS_SELECTOR_LOOP = True
    POLITE_STOP = signal.SIGBREAK  # No other process can send SIGTERM.
    OUT_OF_CPU_TIME = 1816  # an exit status: ERROR_NOT_ENOUGH_QUOTA
    DEAF_TO_CTRL_C: dict[str, Any] = {
        "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
    }
    _kernel32 = ctypes.WinDLL("kernel32")
    _SYNCHRONIZE, _WAIT_TIMEOUT = 0x100000, 258
else:
    END_OF_INPUT_KEY = "Ctrl-D"
    NEEDS_SELECTOR_LOOP = False
    POLITE_STOP = signal.SIGTERM
    OUT_OF_CPU_TIME = -signal.SIGXCPU
    DEAF_TO_CTRL_C: dict[str, Any] = {"start_new_session": True}

_SHARING_SECONDS = 5


def allowed_cpus() -> set[int]:
    """The logical CPUs that this process may run on."""
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    if sys.platform == "win32":
        import psutil

        return set(psutil.Process().cpu_affinity())
    return set(range(os.cpu_count() or 1))


def physical_cores(cpus: set[int]) -> tuple[int, int] | None:
    """How many performance cores and how many in all hold these logical `cpus`. None where sysfs has the answer."""
    if sys.platform == "darwin":
        counts = _sysctl("hw.perflevel0.physicalcpu", "hw.physicalcpu")  # An Intel chip may lack the first.
        return (int(counts[0]), int(counts[-1])) if counts else None
    if sys.platform == "win32":
        size = wintypes.DWORD()
        _kernel32.GetLogicalProcessorInformationEx(0, None, ctypes.byref(size))  # 0 asks for cores.
        records = ctypes.create_string_buffer(size.value)
        _kernel32.GetLogicalProcessorInformationEx(0, records, ctypes.byref(size))
        # Of each PROCESSOR_RELATIONSHIP, the efficiency class (higher is faster) and the mask of logical CPUs.
        cores = struct.iter_unpack("9xB22xQ8x", records.raw)
        classes = [rank for rank, mask in cores if any(mask >> cpu & 1 for cpu in cpus)]
        return classes.count(max(classes, default=0)), len(classes)
    return None


@functools.cache
def _sysctl(*names: str) -> list[bytes]:
    return subprocess.run(["/usr/sbin/sysctl", "-in", *names], capture_output=True, check=False).stdout.split()


def physical_memory() -> int:
    """In bytes."""
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def user_cache_folder() -> Path:
    """Where programs keep their caches."""
    windows = os.environ.get("LOCALAPPDATA") if sys.platform == "win32" else None
    return Path(os.environ.get("XDG_CACHE_HOME") or windows or Path.home() / ".cache")


def rename(source: Path, target: Path) -> None:
    """Move a file or a folder, over any file at `target`.

    Windows refuses while either is open, as a new file often is in a virus scanner, so there it tries for a while.
    """
    deadline = time.monotonic() + _SHARING_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if sys.platform != "win32" or target.is_dir():
                raise
            if time.monotonic() > deadline:
                raise PermissionError(error.errno, reason_of(error), str(target)) from None
            time.sleep(0.02)


def reason_of(error: OSError) -> str:
    """As `strerror`, which on Windows speaks only of access when a file is in use."""
    is_denied = getattr(error, "winerror", None) in (5, 32, 145)  # denied, shared, or not yet deleted
    return "the file is protected, or a program has it open" if is_denied else error.strerror or str(error)


def copy_owner(old: Path, new: Path) -> None:
    """As far as this user may. On Windows a file's access comes from its folder."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)


def is_on_another_share(path: PurePath, known: PurePath) -> bool:
    """Whether Windows would log in to a machine to resolve `path`, other than the one that holds `known`."""
    return path.drive.startswith("\\\\") and path.drive != known.drive


def expand_wildcards(names: list[str]) -> list[str]:
    """Replace each pattern by the files that match it, if any. Only Windows's shells leave that to the program."""
    if sys.platform != "win32":
        return names
    expanded = []
    for name in names:  # Brackets are plain characters there.
        expanded += sorted(glob.glob(name.replace("[", "[[]"))) or [name]  # noqa: PTH207
    return expanded


def unquote_dropped_path(text: str) -> str:
    """Undo the quoting that a terminal gives the path of a file that is dropped on it. Raises ValueError."""
    return text.strip("\"'") if sys.platform == "win32" else " ".join(shlex.split(text))


def enable_escape_codes(descriptor: int) -> None:
    """Make a console act on the codes for colours, which Windows's older one would print."""
    if sys.platform == "win32":
        console, mode = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor)), wintypes.DWORD()
        if _kernel32.GetConsoleMode(console, ctypes.byref(mode)):
            _kernel32.SetConsoleMode(console, mode.value | 4)  # ENABLE_VIRTUAL_TERMINAL_PROCESSING


def can_read_now(descriptor: int) -> bool:
    """Whether a file or a pipe has bytes or has ended, so that reading would not wait."""
    if sys.platform == "win32":
        handle, count = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor)), wintypes.DWORD()
        return not _kernel32.PeekNamedPipe(handle, None, 0, None, ctypes.byref(count), None) or count.value > 0
    return bool(select.select([descriptor], [], [], 0)[0])


def is_closed_pipe(error: BaseException) -> bool:
    """Whether a write failed because the reader of standard output has gone. Windows calls that an invalid argument."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL and not error.filename:
        return stat.S_ISFIFO(os.fstat(1).st_mode)
    return isinstance(error, BrokenPipeError)


def claim_address(listener: "socket.socket") -> None:
    """Let a server bind a port that one has just left, but never one that is in use."""
    import socket

    if sys.platform == "win32":  # There SO_REUSEADDR would share a port with a live server.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_EXCLUSIVEADDRUSE, 1)
    else:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)


def try_and_exit(work: Callable[[], object], cpu_seconds: int) -> None:
    """End this process after `work`, which gets half of a thread's usual stack and must release the GIL.

    The status is 0, or OUT_OF_CPU_TIME, or that of a crash, which leaves no dump and shows no dialog.
    """
    returned = threading.Event()

    def run() -> None:
        if sys.platform == "win32":  # Its stacks are 2 MiB and no less, but a part can be set aside.
            _kernel32.SetThreadStackGuarantee(ctypes.byref(wintypes.ULONG(1 << 20)))
        with contextlib.suppress(BaseException):  # A Rust panic too.
            work()
        returned.set()

    thread = threading.Thread(target=run)
    if sys.platform == "win32":
        _kernel32.SetErrorMode(msvcrt.SEM_NOGPFAULTERRORBOX)
        thread.start()
        # Not `join`: under Wine an overflow ends only the thread, and Python never hears of it.
        handle = _kernel32.OpenThread(_SYNCHRONIZE, False, thread.native_id)
        while _kernel32.WaitForSingleObject(handle, 50) == _WAIT_TIMEOUT:
            if time.process_time() > cpu_seconds:
                os._exit(OUT_OF_CPU_TIME)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 1))
        threading.stack_size(4 << 20)
        thread.start()
        thread.join()
    os._exit(0 if returned.is_set() else 1)
