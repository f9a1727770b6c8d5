"""Each folder uses only those below it."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CPP_LAYERS = ["bindings", "generation", "search", "text", "decoders", "model", "ops", "runtime", "kernels"]
PYTHON_LAYERS = [
    "cli",
    "server",
    "tasks",
    "api",
    "model",
    "loading",
    "text",
    "media",
    "tuning",
    "convert",
    "config",
    "graph",
    "sources",
    "runtime",
]


def includes(layer):
    files = [path for path in (ROOT / "cpp" / layer).rglob("*") if path.suffix in (".h", ".cc")]
    assert files
    return [(path, name) for path in files for name in re.findall(r'#include [<"](.+?)[>"]', path.read_text())]


def imports(layer):
    files = list((ROOT / "python/ortgen" / layer).rglob("*.py"))
    assert files
    for path in files:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def test_every_folder_is_a_layer():
    assert {path.name for path in (ROOT / "cpp").iterdir()} == set(CPP_LAYERS)
    assert {path.parent.name for path in (ROOT / "python/ortgen").glob("*/__init__.py")} == set(PYTHON_LAYERS)


@pytest.mark.parametrize("layer", CPP_LAYERS)
def test_includes_point_down(layer):
    banned = [f"{above}/" for above in CPP_LAYERS[: CPP_LAYERS.index(layer)]] + ["../"]
    banned += ["pybind11/", "Python.h"] if layer != "bindings" else []
    banned += {"search": ["model/", "onnxruntime"], "kernels": ["onnxruntime"]}.get(layer, [])
    assert [found for found in includes(layer) if found[1].startswith(tuple(banned))] == []


@pytest.mark.parametrize("layer", PYTHON_LAYERS)
def test_imports_point_down(layer):
    banned = [f"ortgen.{above}" for above in PYTHON_LAYERS[: PYTHON_LAYERS.index(layer)]] + ["torch", "transformers"]
    assert [found for found in imports(layer) if found[1].startswith(tuple(banned))] == []
