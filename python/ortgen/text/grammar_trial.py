"""Trying a grammar in a process of its own, since llguidance can overflow its stack or work for minutes."""

import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from ortgen import _os
from ortgen.text import grammar_trial_program

CPU_SECONDS = 3

# llguidance recurses once for each link in a chain of rules or properties, which takes length. It recurses for ever on
# some numbers near or below -2**63.
_HARMLESS_LENGTH = 4096
_HUGE_NUMBER = re.compile(r"\d{19}|\d[eE]\+?\d")
_HUGE_NEGATIVE_NUMBER = re.compile(r"-\d{19}|-[\d.]+[eE]\+?(1[89]|[2-9]\d|\d{3})")
_LEAST_INTEGER = "a number below the least integer that works, about -9.2e18"


def find_danger(grammar: str, token_names: tuple[str, ...], vocab_size: int) -> str | None:
    """Why this process must not compile a grammar, or None. Whether the grammar is valid is not judged.

    A grammar may refer to a model's tokens by name or by id, and the trial must not stop short at one.
    """
    if len(grammar) <= _HARMLESS_LENGTH and not _HUGE_NUMBER.search(grammar):
        return None
    status = _run_trial(grammar, token_names, vocab_size) if _can_start_python() else None
    if status is None:
        return f"it may have {_LEAST_INTEGER}" if _HUGE_NEGATIVE_NUMBER.search(grammar) else None
    if status == _os.OUT_OF_CPU_TIME:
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
        [sys.executable, "-P", grammar_trial_program.__file__],
        input=json.dumps([grammar, token_names, vocab_size, CPU_SECONDS]).encode(),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        **_os.DEAF_TO_CTRL_C,  # It must not look like the grammar's doing
    )
    return trial.returncode if grammar_trial_program.STARTED in trial.stdout or trial.returncode < 0 else None
