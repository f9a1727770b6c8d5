"""Telling whether two runs of a batch have the same model."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from ortgen.config.tokenizer_files import TOKENIZER_PATTERNS
from ortgen.graph.graph_file import read_graph
from ortgen.model.loaded import LoadedModel
from ortgen.sources.layouts import ADAPTER_FILES, CONFIG_FILES

# Unused beside a tokenizer.json. Other programs add them to a snapshot in the hub's cache.
_GPT2_FILES = {"vocab.json", "merges.txt"}


def fingerprint(model: LoadedModel) -> str:
    """A digest of the contents of the graphs, weights, configs and tokenizer. Their place and dates do not count."""
    digest = hashlib.sha256((model.kv_precision or "").encode())  # It changes replies, as the files do.
    for path in _files_of(model):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]


def _files_of(model: LoadedModel) -> Iterator[Path]:
    folder, tokenizer = model.folder, model.tokenizer_folder
    for graph in model.spec.graph_files:
        yield folder.file(graph)
        for name in sorted(read_graph(folder, graph).facts.external_sizes):
            yield folder.file(Path(graph).parent / name)
    unused = _GPT2_FILES if tokenizer.has("tokenizer.json") else set()
    companions = [folder.file(name) for name in CONFIG_FILES]
    companions += [folder.file(model.spec.vision.config_filename)] if model.spec.vision else []
    companions += [tokenizer.file(name) for name in tokenizer.matching(*TOKENIZER_PATTERNS) if name not in unused]
    companions += [model.own_adapter.file(name) for name in ADAPTER_FILES] if model.own_adapter else []
    yield from filter(Path.is_file, companions)
