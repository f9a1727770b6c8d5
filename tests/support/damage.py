"""Seeded damage to the header of a binary file."""

_ODD_FIELDS = [b"\0\0", b"\1\0", b"\3\0", b"\0\0\0\0", b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff"]


def damage_header(data, rng, length=80):
    """A copy with up to three fields of its first `length` bytes overwritten, and sometimes cut short."""
    damaged = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        field = rng.choice([*_ODD_FIELDS, rng.randbytes(1), rng.randbytes(2)])
        at = rng.randrange(0, length, 2)
        damaged[at : at + len(field)] = field
    return bytes(damaged[: rng.randrange(len(data))] if rng.random() < 0.1 else damaged)
