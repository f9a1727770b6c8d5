"""The sentence-transformers modules that follow an encoder's graph, as far as their configs describe them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortgen._errors import ModelError
from ortgen.config.encoder_files import POOLING_FILE
from ortgen.sources.files import is_file_name
from ortgen.sources.folder import ModelFolder

# Each mode and its flag in the older files, in the order in which several are joined.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...]
    """Their results are joined."""
    includes_prompt: bool


@dataclass(frozen=True)
class DenseModule:
    """A linear layer, whose weights are in `folder`."""

    folder: ModelFolder
    tanh: bool


@dataclass(frozen=True)
class Normalize:
    """Scaling to unit length."""


def read_modules(folder: ModelFolder) -> tuple[Pooling, list[DenseModule | Normalize]]:
    """What modules.json lists. Reads no weights, and raises ModelError for a module that ortgen cannot run."""
    listing = folder.path / "modules.json"
    modules = [_describe_module(folder, entry, listing) for entry in folder.read_json_list(listing.name)]
    kinds = [kind for kind, _ in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise ModelError(
            f"{listing} lists {', '.join(kinds)}; ortgen runs Transformer, Pooling, then any of Dense and Normalize"
        )
    pooling = read_pooling(modules[1][1])
    return pooling, [_read_dense(module) if kind == "Dense" else Normalize() for kind, module in modules[2:]]


def check_modules(folder: ModelFolder) -> None:
    """Raise ModelError for what would be refused when the model loads, before a conversion is spent on it."""
    if folder.has("modules.json"):
        read_modules(folder)
    elif folder.has(POOLING_FILE):
        read_pooling(folder.subfolder(Path(POOLING_FILE).parent))


def read_pooling(folder: ModelFolder) -> Pooling:
    """From the Pooling module's own folder."""
    config, path = folder.read_json("config.json"), folder.path / "config.json"
    modes = config.get("pooling_mode") or [mode for mode, flag in _POOLING_FLAGS.items() if config.get(flag)]
    names = tuple(map(str, modes if isinstance(modes, list) else [modes]))
    if not names or not set(names) <= _POOLING_FLAGS.keys():
        raise ModelError(f"{path} must choose among the pooling modes {', '.join(_POOLING_FLAGS)}, not {modes!r:.200}")
    return Pooling(names, includes_prompt=config.get("include_prompt") is not False)


def _describe_module(folder: ModelFolder, entry: Any, listing: Path) -> tuple[str, ModelFolder]:
    """A module's class name and its folder."""
    kind, place = (entry.get("type"), entry.get("path")) if isinstance(entry, dict) else (None, None)
    if not isinstance(kind, str) or not is_file_name(place):
        raise ModelError(f"each module in {listing} needs a type and a path, but one is {entry!r:.200}")
    kind, module = kind.rpartition(".")[2], folder.subfolder(place)
    if kind in ("Pooling", "Dense") and not module.has("config.json"):
        settings = module.path / "config.json"
        raise ModelError(f"cannot read {settings}: {listing.name} lists that module, but the file is missing")
    return kind, module


def _read_dense(folder: ModelFolder) -> DenseModule:
    activation = str(folder.read_json("config.json").get("activation_function", "Tanh")).rpartition(".")[2]
    if activation not in ("Tanh", "Identity"):
        raise ModelError(f"{folder}/config.json has the activation {activation}; ortgen runs Tanh and Identity")
    return DenseModule(folder, tanh=activation == "Tanh")
