"""A checkpoint's folder that exists only in memory, for a format that keeps a whole model in one file."""

import fnmatch
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ortgen._errors import ModelError
from ortgen.convert.stored import Tensors
from ortgen.sources.folder import ModelFolder


@dataclass(frozen=True, kw_only=True)
class UnpackedFolder(ModelFolder):
    """`path` is that file. `texts` stand for config.json and the tokenizer's files, by name."""

    texts: Mapping[str, str]
    tensors: Tensors

    def has(self, name: str | Path) -> bool:
        return str(name) in self.texts

    def matching(self, *patterns: str) -> list[str]:
        return sorted({name for pattern in patterns for name in fnmatch.filter(self.texts, pattern)})

    def read_text(self, name: str) -> str:
        if name not in self.texts:
            raise ModelError(f"{self.path} holds no {name}")
        return self.texts[name]
