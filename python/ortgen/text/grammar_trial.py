"""Trying a grammar in a process of its own, since llguidance can overflow its stack or work for minutes.

This file is also that process's program. It imports nothing of ortgen's, so that it starts quickly.
"""

import functools
import json
import os
import re
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

CPU_SECONDS = 3
_STACK_BYTES = 4 << 20  # half of what a thread usually has, so that what passes has room to spare

# llguidance recurses once for each link in a chain of rules or properties, which takes length. It recurses for ever on
# some numbers near or below -2**63.
_HARMLESS_LENGTH = 4096
_HUGE_NUMBER = re.compile(r"\d{19}|\d[eE]\+?\d")
_HUGE_NEGATIVE_NUMBER = re.compile(r"-\d{19}|-[\d.]+[eE]\+?(1[89]|[2-9]\d|\d{3})")
_LEAST_INTEGER = "a number below the least integer that works, about -9.2e18"
_STARTED = b"started"


def find_danger(grammar: str, token_names: tuple[str, ...], vocab_size: int) -> str | None:
    """Why this process must not compile a grammar, or None. Whether the grammar is valid is not judged.

    A grammar may refer to a model's tokens by name or by id, and the trial must not stop short at one.
    """
    if len(grammar) <= _HARMLESS_LENGTH and not _HUGE_NUMBER.search(grammar):
        return None
    status = _run_trial(grammar, token_names, vocab_size) if _can_start_python() else None
    if status is None:
        return f"it may have {_LEAST_INTEGER}" if _HUGE_NEGATIVE_NUMBER.search(grammar) else None
    if status == -signal.SIGXCPU:
        return f"it takes over {CPU_SECONDS} seconds to compile"
    return f"it is too large or too deep, or has {_LEAST_INTEGER}" if status else None


def _can_start_python() -> bool:
    """In a frozen or embedding program, `sys.executable` is that program or nothing."""
    program = Path(sys.executable or "")
    return not getattr(sys, "frozen", False) and "python" in program.name.lower() and program.is_file()


@functools.lru_cache(maxsize=256)  # a client sends the same tools with every request
def _run_trial(grammar: str, token_names: tuple[str, ...], vocab_size: int) -> int | None:
    """The exit status, or None if it gave up before the grammar. A crash handler can turn a signal into a status."""
    trial = subprocess.run(
        [sys.executable, "-P", __file__],
        input=json.dumps([grammar, token_names, vocab_size]).encode(),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # Ctrl-C must not look like the grammar's doing
    )
    return trial.returncode if _STARTED in trial.stdout or trial.returncode < 0 else None


class _StandInTokenizer:
    """The bytes, then the named tokens, then blanks. It is far quicker to index than a real vocabulary."""

    bos_token_id, eos_token_id = None, 256

    def __init__(self, names: list[str], size: int) -> None:
        self.tokens = [bytes([byte]) for byte in range(256)] + [name.encode() for name in ("<end>", *names)]
        self.special_token_ids = list(range(256, len(self.tokens)))
        self.tokens += [b""] * (size - len(self.tokens))

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


def _try_standard_input() -> None:
    from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
    grammar, names, size = json.load(sys.stdin.buffer)
    tokenizer = LLTokenizer(TokenizerWrapper(_StandInTokenizer(names, size)), slices=[])
    os.write(sys.stdout.fileno(), _STARTED)
    threading.stack_size(_STACK_BYTES)
    threading.Thread(target=lambda: LLMatcher(tokenizer, grammar, log_level=0).compute_bitmask()).start()


if __name__ == "__main__":
    _try_standard_input()
