"""Seeded mutation of JSON values. ORTGEN_FUZZ=N runs N times the usual number of cases."""

import copy
import os
import random

_ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 3, 17, 2**31 - 1, 2**31, 2**63, -(2**63), 10**30, 0.5, -0.0, 1e-320, 1e39, 1e308),
    *("", " ", "0", "cpu", "%d", "%s%n", "\0", "é😀", "\ud800", "{", "(", "x" * 300),
    *([], [[]], [0], [-1], [None], [""], [{}], [2**31], {}, {"": None}, {"0": 1}, {"type": "text"}),
]


def check_cases(check, count, *, must_work=0.0):
    """Calls `check` with a random source for each seed. A failure names its seed.

    `check` returns True if its mutant worked, as at least the share `must_work` of them must: a mutant that is refused
    at once tests little.
    """
    count *= int(os.environ.get("ORTGEN_FUZZ", "1"))
    worked = 0
    for seed in range(count):
        try:
            worked += check(random.Random(seed)) is True
        except Exception as error:
            error.add_note(f"with random.Random({seed})")
            raise
    assert worked >= must_work * count, f"only {worked} of {count} mutants worked"


def _slots(value):
    """Every (container, key) inside `value`."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _slots(value[key])


def mutate_json(document, rng):
    """A copy with one or two values dropped, nudged, wrapped, or replaced by odd ones or by others of its own."""
    document = copy.deepcopy(document)
    for _ in range(rng.choice([1, 1, 2])):
        slots = list(_slots(document))
        (container, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
        value, action = container[key], rng.random()
        if action < 0.1:
            del container[key]
        elif action < 0.2:
            container[key] = copy.deepcopy(other[other_key])
        elif action < 0.25:
            container[key] = [value]
        elif action < 0.45 and type(value) is int:
            container[key] = rng.choice([value - 1, value + 1, value * 2, value // 2, -value])
        else:
            container[key] = copy.deepcopy(rng.choice(_ODD_VALUES))
    return document
