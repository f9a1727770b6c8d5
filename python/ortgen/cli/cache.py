"""List or remove the converted and downloaded models in ortgen's cache."""

import argparse

from ortgen._errors import ArgumentError
from ortgen.cli import terminal
from ortgen.sources import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "remove"), default="list", help="default: list")
    parser.add_argument("names", nargs="*", metavar="NAME", help="an entry's name, or a source for all its entries")
    parser.add_argument("--all", action="store_true", help="remove every entry")


def main(args: argparse.Namespace) -> None:
    entries = cache.entries()
    for name in args.names:
        if not any(name in (entry.name, entry.source) for entry in entries):
            raise ArgumentError(f"nothing in the cache is named {name}; see `ortgen cache list`")
    chosen = [entry for entry in entries if not args.names or {entry.name, entry.source} & set(args.names)]
    if args.action == "remove":
        if bool(args.names) == args.all:
            raise ArgumentError("give either the names to remove or --all")
        if freed := cache.sweep():
            print(f"removed unfinished and damaged entries ({_size(freed)})")
        for entry in chosen:
            cache.remove(entry)
            print(f"removed {entry.name} ({_size(entry.bytes)})")
    elif chosen:
        terminal.print_table([("NAME", "SIZE", "SOURCE"), *((e.name, _size(e.bytes), e.source) for e in chosen)])
        terminal.note(f"{_size(sum(entry.bytes for entry in chosen))} in {chosen[0].path.parent}")
    else:
        terminal.note("The cache is empty.")


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB"
