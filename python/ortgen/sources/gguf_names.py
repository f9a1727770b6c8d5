"""What the names of GGUF files say: which are parts of one model, how each is quantised, and which to take."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ortgen._errors import ModelError

MAGIC = b"GGUF"

_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf", re.ASCII)
_TAG = re.compile(r"(?<![A-Z0-9])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|MXFP4(?:_MOE)?|B?FP?16|FP?32))(?![A-Z0-9])")
_NOT_MODELS = re.compile(r"mmproj|imatrix|^mtp-", re.IGNORECASE)
# For each precision, the files to take, best first: those that convert with the least change.
_PREFERRED = {
    "int8": ("Q8_0", "Q4_0", "MXFP4", "BF16", "F16", "Q6_K", "Q5_K_M", "Q4_K_M"),
    "int4": ("Q4_0", "Q8_0", "BF16", "F16", "Q6_K", "Q5_K_M", "Q4_K_M"),
    **dict.fromkeys(("fp32", "fp16"), ("BF16", "F16", "F32", "Q8_0")),
}


def is_gguf(path: Path) -> bool:
    """Whether `path` is a file that is named as GGUF or, as in Ollama's store, only starts as it."""
    with suppress(OSError):  # Whoever reads it next reports that.
        if not path.is_file() or path.suffix.lower() == ".gguf":
            return path.is_file()
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    return False


def parts_of(name: str) -> list[str]:
    """The names of all the parts of a split file, in order. Any other file is its own only part."""
    match = _PART.fullmatch(name)
    count = int(match[3]) if match else 0
    return [f"{match[1]}-{part:05}-of-{count:05}.gguf" for part in range(1, count + 1)] if match and count else [name]


def tag_of(name: str) -> str | None:
    """The quantisation that a file's name gives, such as "Q4_K_M"."""
    tags = _TAG.findall(name.rpartition("/")[2].upper())
    return str(tags[-1]).replace("FP16", "F16").replace("FP32", "F32") if tags else None


def models_in(files: Collection[str]) -> list[str]:
    """The GGUF models among `files`, each by its first part."""
    named = (name for name in files if name.lower().endswith(".gguf") and not _NOT_MODELS.search(Path(name).name))
    return sorted({parts_of(name)[0] for name in named})


def choose(where: object, files: Collection[str], choice: str | None, precision: str | None) -> str:
    """The file that `choice` names, by its name or its tag; else the one that suits `precision`."""
    if choice and choice in files:
        return parts_of(choice)[0]
    models = models_in(files)
    if len(models) == 1 and not choice:
        return models[0]
    for tag in [choice.upper()] if choice else _PREFERRED.get(precision or "int8", ()):
        found = [name for name in models if tag_of(name) == tag]
        if len(found) == 1:
            return found[0]
        if found:
            raise ModelError(f"{where} has several {tag} files: name one of {', '.join(found)}")
    if not models:
        raise ModelError(f"{where} has no GGUF file")
    lack = f"no GGUF file for {choice}" if choice else "several GGUF files"
    raise ModelError(f"{where} has {lack}: name one of {', '.join(models)}")
