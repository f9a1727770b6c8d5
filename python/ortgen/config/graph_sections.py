"""The files that the sections of a genai config name."""

from collections.abc import Iterable
from typing import Any

from ortgen._errors import ModelError
from ortgen.sources.files import is_file_name


def graph_files(config: dict[str, Any], sections: Iterable[str]) -> dict[str, str]:
    """The graph of each of these sections of "model", for those that the config has."""
    graphs = {}
    for key in sections:
        if part := config["model"].get(key):
            filename = part.get("filename") if isinstance(part, dict) else None
            if not is_file_name(filename):
                raise ModelError(f"the config's model.{key}.filename must be a file name, not {filename!r}")
            graphs[key] = filename
    return graphs
