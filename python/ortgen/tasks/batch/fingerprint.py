"""Telling whether two runs of a batch have the same model and the same images."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from ortgen._errors import ArgumentError
from ortgen.chat.pictures import lift_images
from ortgen.config.tokenizer_files import TOKENIZER_PATTERNS
from ortgen.graph.graph_file import read_graph
from ortgen.model.loaded import LoadedModel
from ortgen.sources.layouts import ADAPTER_FILES, CONFIG_FILES
from ortgen.tasks.batch.fields import parse_request, read_fields

# Unused beside a tokenizer.json. Other programs add them to a snapshot in the hub's cache.
_GPT2_FILES = {"vocab.json", "merges.txt"}
_IMAGE_FIELDS = ("prompt", "messages", "image", "images")


def fingerprint(model: LoadedModel) -> str:
    """A digest of the contents of the graphs, weights, configs and tokenizer. Their place and dates do not count."""
    digest = hashlib.sha256((model.kv_precision or "").encode())  # It changes replies, as the files do.
    for path in _files_of(model):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]


def image_digests(request: str) -> str:
    """Of the images that a line names. Empty if it names none, or cannot be run."""
    if "image" not in request:
        return ""
    try:
        fields = parse_request(request)
        given = read_fields({name: fields[name] for name in _IMAGE_FIELDS if name in fields}, ())
        return "".join(picture.digest.hex() for picture in lift_images(given.get("messages") or given["prompt"])[1])
    except (ArgumentError, TypeError):
        return ""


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
