"""Import every module that the benchmarks name, even inside a function. benchmarks/ must be on the path."""

import ast
import importlib
from collections.abc import Iterator
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
OWN_ENVIRONMENT = {"openvino_loop.py"}  # The suite installs what these need by itself.


def imports_of(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module


if __name__ == "__main__":
    scripts = {path.stem for path in BENCHMARKS.glob("*.py")}
    named = {name for path in BENCHMARKS.rglob("*.py") if path.name not in OWN_ENVIRONMENT for name in imports_of(path)}
    for name in sorted(scripts | named):
        importlib.import_module(name)
    print(f"{len(scripts)} scripts and the {len(named)} modules that they name were imported")
