"""The shape of the source: folders depend one way, no files form a circle, and private names stay in their file.

Each check takes a dict from a path to its text, and yields what it objects to.
"""

import ast
import functools
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CPP_LAYERS = ["bindings", "generation", "search", "text", "decoders", "model", "ops", "runtime", "kernels", "os"]
# What a folder may not include, although it is not above it.
CPP_EXCLUSIONS = {
    "generation": ["decoders/"],
    "search": ["decoders/", "model/", "onnxruntime"],
    "kernels": ["onnxruntime"],
}
# Top first. A folder may import from lower tiers, but not from its own. The other top-level modules are below them all.
PYTHON_TIERS = [
    {"__init__", "__main__"},
    {"cli", "_exported_tasks"},
    {"server"},
    {"tasks", "api"},
    {"model", "chat"},
    {"loading"},
    {"text", "media"},
    {"tuning", "convert"},
    {"config"},
    {"graph"},
    {"sources", "runtime"},
]
TIER = {name: index for index, names in enumerate(PYTHON_TIERS) for name in names}
# The standard library documents these: a NamedTuple's, and os._exit.
PUBLIC_UNDERSCORE_NAMES = {"_asdict", "_field_defaults", "_fields", "_make", "_replace", "_exit"}


def read(folder, *suffixes):
    paths = [path for path in sorted(folder.rglob("*")) if path.suffix in suffixes]
    assert paths
    return {path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8") for path in paths}


CPP = read(ROOT / "cpp", ".h", ".cc")
PYTHON = read(ROOT / "python/ortgen", ".py", ".pyi")


def includes(text):
    return re.findall(r'#\s*include [<"](.+?)[>"]', text)


def includes_that_point_up(files):
    for path, text in files.items():
        layer = path.partition("/")[0]
        banned = [f"{above}/" for above in CPP_LAYERS[: CPP_LAYERS.index(layer)]] + ["../"]
        banned += CPP_EXCLUSIONS.get(layer, []) + (["pybind11/", "Python.h"] if layer != "bindings" else [])
        yield from (f"{path} includes {name}" for name in includes(text) if name.startswith(tuple(banned)))


def include_circles(files):
    return circles({path: includes(text) for path, text in files.items()})


def mentions_of_whisper(files):
    """To these folders, audio is a conditioning like any other, and Whisper's rules are a logits processor."""
    for path, text in files.items():
        is_generic = path.startswith(("generation/", "model/", "decoders/", "search/"))
        if is_generic and not path.startswith("search/whisper_rules.") and "whisper" in (path + text).lower():
            yield f"{path} names Whisper"


@functools.cache
def imports(text):
    """The dotted name of everything that is imported, in functions and under TYPE_CHECKING too."""
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names += (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)
    return names


def module_file(name, files):
    """The file of the module with exactly this dotted name, if it is one of ours."""
    package, *parts = name.split(".")
    candidates = ["/".join([*parts, "__init__"]), "/".join(parts)] if package == "ortgen" else []
    return next((stem + end for stem in candidates for end in (".py", ".pyi") if stem + end in files), None)


def imported_files(text, files):
    found = (module_file(name, files) or module_file(name.rpartition(".")[0], files) for name in imports(text))
    return sorted(set(filter(None, found)))


def imports_that_point_up(files):
    def layer(path):
        return re.split(r"[/.]", path)[0]

    def tier(path):
        return TIER.get(layer(path), len(PYTHON_TIERS))

    for path, text in files.items():
        banned = [name for name in imports(text) if name.startswith((".", "torch", "transformers"))]
        for other in imported_files(text, files):
            if layer(other) in TIER and layer(other) != layer(path) and tier(other) <= tier(path):
                banned.append(other)
        yield from (f"{path} imports {name}" for name in banned)


def import_circles(files):
    return circles({path: imported_files(text, files) for path, text in files.items()})


def circles(uses):
    """Circles of files, until cutting one link of each leaves none."""
    while True:
        try:
            graphlib.TopologicalSorter(uses).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            yield " -> ".join(circle)
            uses[circle[0]] = [path for path in uses[circle[0]] if path != circle[1]]


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in PUBLIC_UNDERSCORE_NAMES


def names_defined_by_classes(tree):
    for cls in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for statement in cls.body:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                yield statement.name
            elif isinstance(statement, ast.Assign | ast.AnnAssign):
                stores = [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store)]
                yield from (node.id for node in stores if isinstance(node, ast.Name))
        for node in ast.walk(cls):
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            ):
                yield node.attr


def attribute_used(node):
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr", "hasattr"):
        return node.args[1].value if isinstance(node.args[1], ast.Constant) else None
    return node.attr if isinstance(node, ast.Attribute) else None


def private_names_of_others(files):
    for path, text in files.items():
        for name in imports(text):
            if is_private(name.rpartition(".")[2]) and not module_file(name, files):
                yield f"{path} imports {name}"
        tree = ast.parse(text)
        own = set(names_defined_by_classes(tree))
        for node in ast.walk(tree):
            if (name := attribute_used(node)) and is_private(name) and name not in own:
                yield f"{path}:{node.lineno} uses {ast.unparse(node)}"


def test_every_folder_is_a_layer():
    assert {path.partition("/")[0] for path in CPP} == set(CPP_LAYERS)
    folders = {path.partition("/")[0] for path in PYTHON if "/" in path}
    assert folders == {name for name in TIER if not name.startswith("_")}


@pytest.mark.parametrize("check", [includes_that_point_up, include_circles, mentions_of_whisper])
def test_the_cpp_has_no(check):
    found = list(check(CPP))
    assert not found, "\n".join(found)


@pytest.mark.parametrize("check", [imports_that_point_up, import_circles, private_names_of_others])
def test_the_python_has_no(check):
    found = list(check(PYTHON))
    assert not found, "\n".join(found)


MADE_UP = {
    "__init__.py": "from ortgen.api.a import A",
    "_core.pyi": "",
    "_errors.py": "",
    "api/a.py": "from ortgen.model import m",
    "model/m.py": "from ortgen import _core",
    "model/m.h": '#include "runtime/r.h"',
    "runtime/r.h": "#include <vector>",
}


@pytest.mark.parametrize(
    ("check", "path", "allowed", "refused"),
    [
        (includes_that_point_up, "ops/x.cc", '#include "runtime/r.h"', '#include "model/m.h"'),
        (includes_that_point_up, "generation/x.cc", '#include "model/m.h"', '#include "decoders/paged/p.h"'),
        (includes_that_point_up, "model/x.cc", "#include <vector>", "#include <pybind11/stl.h>"),
        (include_circles, "runtime/r.h", "#include <vector>", '#include "model/m.h"'),
        (mentions_of_whisper, "generation/x.h", "int rules;", "WhisperRules rules;"),
        (mentions_of_whisper, "search/x.cc", "", '#include "search/whisper_rules.h"'),
        (imports_that_point_up, "tasks/x.py", "from ortgen.model import m", "from ortgen.api import a"),
        (imports_that_point_up, "text/x.py", "from ortgen import _errors", "def f(): import ortgen.model.m"),
        (imports_that_point_up, "cli/x.py", "from ortgen.api.a import A", "from ortgen import A"),
        (imports_that_point_up, "_x.py", "from ortgen._errors import E", "from ortgen.model.m import M"),
        (imports_that_point_up, "_exported_tasks.py", "from ortgen.api.a import A", "import torch"),
        (imports_that_point_up, "api/x.py", "from ortgen.api import a", "from . import a"),
        (import_circles, "model/m.py", "import os", "if TYPE_CHECKING:\n from ortgen.api.a import A"),
        (import_circles, "model/m.py", "import os", "def f():\n import ortgen"),
        (private_names_of_others, "x.py", "from ortgen import _core, _errors", "from ortgen.api.a import _helper"),
        (private_names_of_others, "x.py", "row._asdict(), row.__class__", "model._files"),
        (private_names_of_others, "x.py", "getattr(a, 'b')", "getattr(a, '_b')"),
        (private_names_of_others, "x.py", "class A:\n _n: int\nA()._n", "class A:\n n: int\nA()._n = 1"),
        (
            private_names_of_others,
            "x.py",
            "class A(B):\n def _f(self, other): self._n = other._n + self._f()",
            "class A(B):\n def f(self): return self._n",
        ),
    ],
)
def test_a_check_sees_a_violation(check, path, allowed, refused):
    files = {
        name: text for name, text in MADE_UP.items() if name.endswith((".h", ".cc")) == path.endswith((".h", ".cc"))
    }
    assert list(check(files | {path: allowed})) == []
    [found] = check(files | {path: refused})
    assert path in found
