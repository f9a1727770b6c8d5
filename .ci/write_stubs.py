"""Write python/ortgen/_core.pyi from the built extension. Run it after changing a binding."""

import re
import subprocess
import sys
from pathlib import Path

STUB = Path(__file__).parent.parent / "python/ortgen/_core.pyi"
METACLASS = "@typing.type_check_only\nclass _Pybind11Type(type): ...\n"
NO_CONSTRUCTOR = "    def __init__(self, *args: typing.Never, **kwargs: typing.Never) -> None: ...\n"


def complete_class(match: re.Match[str]) -> str:
    name, body = match.groups()
    return f"class {name}(metaclass=_Pybind11Type):\n{body}{'' if 'def __init__' in body else NO_CONSTRUCTOR}"


def main() -> None:
    subprocess.run([sys.executable, "-m", "pybind11_stubgen", "ortgen._core", "-o", STUB.parent.parent], check=True)
    text = re.sub(r"^class (\w+):\n((?: .*\n|\n)+)", complete_class, STUB.read_text(), flags=re.MULTILINE)
    text = re.sub(r"^__all__.*\n", METACLASS, text, flags=re.MULTILINE)
    text = re.sub(r"(typing\.Supports(Int|Float)) \| typing\.SupportsIndex", r"\1", text)
    text = re.sub(r"os\.PathLike\b(?!\[)", "os.PathLike[str]", text)
    STUB.write_text(re.sub(r": list(?=[,)])", ": list[typing.Any]", text))
    subprocess.run(["ruff", "check", "--quiet", "--fix-only", STUB], check=True)
    subprocess.run(["ruff", "format", "--quiet", STUB], check=True)


if __name__ == "__main__":
    main()
