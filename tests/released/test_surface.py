"""Every public name, parameter, option, flag and route of each release is still there."""

import inspect
import os
import subprocess
import sys
from inspect import Parameter
from pathlib import Path

import pytest

import ortgen as og

HERE = Path(__file__).parent
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
BY_KEYWORD = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def breaks(released, current):
    """What would stop a program that was written against the `released` facts."""
    signatures = {fact.partition("(")[0]: fact for fact in current if "(" in fact}
    found = []
    for fact in released:
        if fact in current or " requires " in fact:
            continue
        now = signatures.get(fact.partition("(")[0]) if "(" in fact else None
        if now is None:
            found.append(f"gone: {fact}")
        elif not takes_the_same_calls(parse(fact), parse(now)):
            found.append(f"changed: {fact} is now {now}")
    demands = [fact for fact in current if " requires " in fact and fact not in released]
    return found + [f"new: {fact}" for fact in demands if fact.partition(" requires ")[0] in released]


def parse(fact):
    return list(inspect.signature(eval(f"lambda {fact.partition('(')[2][:-1]}: None")).parameters.values())


def takes_the_same_calls(old, new):
    successors = []
    for position, before in enumerate(old):
        candidates = [
            after
            for place, after in enumerate(new)
            if (before.kind not in POSITIONAL or (after.kind in POSITIONAL and place == position))
            and (before.kind not in BY_KEYWORD or (after.kind in BY_KEYWORD and after.name == before.name))
            and (before.kind not in VARIADIC or after.kind == before.kind)
            and (before.default is Parameter.empty or after.default is not Parameter.empty)
        ]
        if not candidates:
            return False
        successors += candidates
    return all(after in successors or after.kind in VARIADIC or after.default is not Parameter.empty for after in new)


def test_nothing_that_was_released_has_gone():
    paths = os.pathsep.join([str(Path(og.__file__).parents[1]), str(HERE.parent)])
    command = [sys.executable, HERE / "describe_surface.py"]
    current = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths}, text=True).splitlines()
    records = list(HERE.glob("surface-*.txt"))
    assert records
    for record in records:
        found = breaks(record.read_text(encoding="utf-8").splitlines(), current)
        assert not found, "\n".join([f"since {record.name}:", *found])


@pytest.mark.parametrize(
    ("before", "after", "is_break"),
    [
        ("f(a, b=...)", "f(a=..., b=..., c=..., *, d=..., **more)", False),
        ("f(a, /, *, b, c)", "f(x, c, *, b)", False),
        ("f(a)", "g(a)", True),
        ("f(a)", "f", True),
        ("f", "f()", True),
        ("f(a)", "f(b)", True),
        ("f(a, b)", "f(b, a)", True),
        ("f(a, b=...)", "f(a)", True),
        ("f(a=...)", "f(a)", True),
        ("f(a)", "f(a, *, b)", True),
        ("f(a)", "f(*, a)", True),
        ("f(a)", "f(a, /)", True),
        ("f(**options)", "f()", True),
        ("E.A = 1", "E.A = 2", True),
        ("run; run --x", "run; run --y", True),
        ("run; run --x", "run; run --x; run requires --x", True),
        ("run; run --x; run requires --x", "run; run --x", False),
        ("run", "run; walk; walk --x; walk requires --x", False),
    ],
)
def test_what_counts_as_a_break(before, after, is_break):
    assert bool(breaks(before.split("; "), after.split("; "))) == is_break
