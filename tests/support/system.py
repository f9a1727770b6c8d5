"""What tests must do differently on Windows, and marks for those that need what it lacks."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"


def _can_link():
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(OSError):
        Path(folder, "link").symlink_to("target")
        return Path(folder, "link").is_symlink()  # Wine claims to have made it.
    return False


HAS_SYMLINKS = _can_link()
needs_symlinks = pytest.mark.skipif(not HAS_SYMLINKS, reason="needs symbolic links")
needs_fork = pytest.mark.skipif(WINDOWS, reason="needs fork")
needs_fifo = pytest.mark.skipif(WINDOWS, reason="needs a pipe in the file system")
needs_pty = pytest.mark.skipif(WINDOWS, reason="needs a pseudo-terminal")
needs_file_size_limit = pytest.mark.skipif(WINDOWS, reason="needs RLIMIT_FSIZE")
windows_only = pytest.mark.skipif(not WINDOWS, reason="tests what only Windows does")


def _press(process, event):
    """As a console does it, by starting a thread in the process."""
    import ctypes
    from ctypes import wintypes

    import psutil

    kernel = ctypes.WinDLL("kernel32")
    children = psutil.Process(process.pid).children()  # A virtual environment's python.exe only starts the real one.
    for target in (process, *children):
        handle = wintypes.HANDLE(kernel.OpenProcess(0x1FFFFF, False, target.pid))  # PROCESS_ALL_ACCESS
        kernel.CloseHandle(kernel.CreateRemoteThread(handle, None, None, kernel.CtrlRoutine, int(event), 0, None))
        kernel.CloseHandle(handle)


def interrupt(process):
    """Ctrl-C."""
    _press(process, signal.CTRL_C_EVENT) if WINDOWS else process.send_signal(signal.SIGINT)


def terminate(process):
    """SIGTERM, or Ctrl-Break. Like `send_signal`, it does nothing to a process that has ended."""
    if process.poll() is None:
        _press(process, signal.CTRL_BREAK_EVENT) if WINDOWS else process.terminate()


def prepare_process():
    # A shell's background job starts with Ctrl-C ignored, and the processes that tests start would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if WINDOWS:
        import ctypes

        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
        if hasattr(ctypes.windll.ntdll, "wine_get_version"):  # It refuses these, which API clients set if they exist.
            del socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT


def limit_file_size(size):
    """For the rest of this process. Returns the limit that it had."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    return limits[0]


@contextlib.contextmanager
def full_disk(room):
    """No file can grow beyond `room` bytes."""
    before = limit_file_size(room)
    try:
        yield
    finally:
        limit_file_size(before)


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        target.write_bytes(source.read_bytes())
