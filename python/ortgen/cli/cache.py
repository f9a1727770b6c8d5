"""List or remove the converted and downloaded models in ortgen's cache, and their copies in the hub's."""

import argparse

from ortgen._errors import ArgumentError
from ortgen.cli import terminal
from ortgen.loading import hub_copies
from ortgen.loading.hub_copies import HubCopy
from ortgen.sources import cache, hub_cache
from ortgen.sources.cache import CacheEntry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "remove"), default="list", help="default: list")
    parser.add_argument("names", nargs="*", metavar="NAME", help="a name in the list, or a source for all its entries")
    parser.add_argument("--all", action="store_true", help="remove every entry")
    parser.add_argument("--hub", action="store_true", help="also remove the models' files from the hub's shared cache")


def main(args: argparse.Namespace) -> None:
    entries, copies, names = cache.entries(), hub_copies.copies(), set(args.names)
    known = {name for entry in entries for name in (entry.name, entry.source)}
    known.update(name for copy in copies for name in (_name(copy), copy.source))
    if unknown := [name for name in args.names if name not in known]:
        raise ArgumentError(f"nothing in the cache is named {unknown[0]}; see `ortgen cache list`")
    if names:
        entries = [entry for entry in entries if {entry.name, entry.source} & names]
        sources = names | {entry.source for entry in entries}
        copies = [copy for copy in copies if {_name(copy), copy.source} & sources]
    if args.action == "list":
        _list(entries, copies)
        return
    if bool(names) == args.all:
        raise ArgumentError("give either the names to remove or --all")
    if freed := cache.sweep():
        print(f"removed unfinished and damaged entries ({_size(freed)})")
    for entry in entries:
        cache.remove(entry)
        print(f"removed {entry.name} ({_size(entry.bytes)})")
    for copy in copies:
        if args.hub or _name(copy) in names:
            _remove_copy(copy)
        else:
            terminal.note(f"{_size(hub_copies.size_of([copy]))} of {copy.source} stay in the hub's cache; see --hub")


def _list(entries: list[CacheEntry], copies: list[HubCopy]) -> None:
    if not entries and not copies:
        terminal.note("The cache is empty.")
        return
    rows = [(entry.name, _size(entry.bytes), entry.source) for entry in entries]
    rows += [(_name(copy), _size(hub_copies.size_of([copy])), copy.source) for copy in copies]
    terminal.print_table([("NAME", "SIZE", "SOURCE"), *rows])
    if entries:
        terminal.note(f"{_size(sum(entry.bytes for entry in entries))} in {cache.root()}")
    if copies:
        terminal.note(f"{_size(hub_copies.size_of(copies))} in {hub_cache.root()}, which other programs share")


def _remove_copy(copy: HubCopy) -> None:
    print(f"removed {_name(copy)} ({_size(hub_copies.remove(copy))})")
    if kept := sum(path.exists() for path in copy.files):
        terminal.note(f"{kept} of its files stay, as something else in `ortgen cache list` uses them")


def _name(copy: HubCopy) -> str:
    return f"hub:{copy.source}"


def _size(count: int) -> str:
    return f"{count / 2**20:,.1f} MiB"
