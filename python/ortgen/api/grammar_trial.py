"""Trying a grammar in a process of its own, since llguidance can overflow its stack or work for minutes.

This file is also that process's program. It imports nothing of ortgen's, so that it starts quickly.
"""

import functools
import os
import re
import resource
import signal
import subprocess
import sys
import threading

CPU_SECONDS = 3
_STACK_BYTES = 4 << 20  # half of what a thread usually has, so that what passes has room to spare

# llguidance recurses once for each link in a chain of rules or properties, which takes length. It recurses for ever on
# some numbers near or below -2**63.
_HARMLESS_LENGTH = 4096
_HUGE_NUMBER = re.compile(r"\d{19}|\d[eE]\+?\d")
_SPECIAL_TOKEN = re.compile(r'</?[^<>\s"/]+>')


def find_danger(grammar: str) -> str | None:
    """Why this process must not compile a grammar, or None. Whether the grammar is valid is not judged."""
    if len(grammar) <= _HARMLESS_LENGTH and not _HUGE_NUMBER.search(grammar):
        return None
    # The trial's vocabulary is the bytes, so it would stop short at the name of a model's token.
    status = _run_trial(_SPECIAL_TOKEN.sub("<[0]>", grammar))
    if status == -signal.SIGXCPU:
        return f"it takes over {CPU_SECONDS} seconds to compile"
    if status < 0:
        return "it is too large or too deep, or has a number below the least integer that works, about -9.2e18"
    return None


@functools.lru_cache(maxsize=256)  # a client sends the same tools with every request
def _run_trial(grammar: str) -> int:
    return subprocess.run(
        [sys.executable, "-P", __file__],
        input=grammar.encode(errors="replace"),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # Ctrl-C must not look like the grammar's doing
    ).returncode


def _try_standard_input() -> None:
    from llguidance import LLMatcher, LLTokenizer

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
    grammar = sys.stdin.buffer.read().decode()
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=lambda: LLMatcher(LLTokenizer("byte"), grammar, log_level=0).compute_bitmask()).start()


if __name__ == "__main__":
    _try_standard_input()
