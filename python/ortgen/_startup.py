"""Keeps Ctrl-C quiet while the `ortgen` command is importing. The package imports this first.

The command cannot catch a KeyboardInterrupt before the whole package has loaded, and an extension module may turn one
into an ImportError. So until then the signal ends the process. No other program's signals are touched.
"""

import os.path
import signal
import sys
import threading


def _is_the_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # Python is still looking for the module, whose name comes just before its arguments.
        program = sys.orig_argv[-len(sys.argv)].removeprefix("-m")
    name = os.path.basename(program).removesuffix(".exe")  # noqa: PTH119 (pathlib takes a while to import)
    return name == "ortgen" and threading.current_thread() is threading.main_thread()


_suspended = _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
if _suspended:
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def resume_interrupts() -> None:
    """Let Ctrl-C raise KeyboardInterrupt again."""
    if _suspended:
        signal.signal(signal.SIGINT, signal.default_int_handler)
