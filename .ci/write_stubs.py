"""Write python/ortgen/_core.pyi from the built extension. Run it after changing a binding."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from ortgen import _core

BASE_TYPE_FLAG = 1 << 10  # Py_TPFLAGS_BASETYPE
STUB = Path(__file__).parent.parent / "python/ortgen/_core.pyi"
METACLASS = "@typing.type_check_only\nclass _Pybind11Type(type): ...\n"
NO_CONSTRUCTOR = "    def __init__(self, *args: typing.Never, **kwargs: typing.Never) -> None: ...\n"


def complete_class(match: re.Match[str]) -> str:
    name, body = match.groups()
    final = "" if getattr(_core, name).__flags__ & BASE_TYPE_FLAG else "@typing.final\n"
    return f"{final}class {name}(metaclass=_Pybind11Type):\n{body}{'' if 'def __init__' in body else NO_CONSTRUCTOR}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "pybind11_stubgen", "ortgen._core", "-o", folder], check=True)
        # The hooks in the _testing submodule need no types.
        text = Path(folder, "ortgen/_core/__init__.pyi").read_text().replace("from . import _testing\n", "")
    text = re.sub(r"^class (\w+):\n((?: .*\n|\n)+)", complete_class, text, flags=re.MULTILINE)
    text = re.sub(r"^__all__.*\n", METACLASS, text, flags=re.MULTILINE)
    text = re.sub(r"(typing\.Supports(Int|Float)) \| typing\.SupportsIndex", r"\1", text)
    text = re.sub(r"os\.PathLike\b(?!\[)", "os.PathLike[str]", text)
    STUB.write_text(re.sub(r": list(?=[,)])", ": list[typing.Any]", text))
    subprocess.run(["ruff", "check", "--quiet", "--fix-only", STUB], check=True)
    subprocess.run(["ruff", "format", "--quiet", STUB], check=True)


if __name__ == "__main__":
    main()
