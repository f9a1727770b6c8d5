"""Telling from a list of file names, local or on the hub, what kind of model they are and which graph to run."""

import re
from collections.abc import Collection
from pathlib import Path

from ortgen._errors import ArgumentError, ModelError

GENAI_CONFIG = "genai_config.json"
CONFIG_FILES = (GENAI_CONFIG, "config.json", "generation_config.json")
RECORD_FILE = "ortgen_conversion.json"
"""In a converted folder: how it was made, and which files were written."""
ADAPTER_CONFIG, ADAPTER_WEIGHTS = ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
PRECISIONS = ("fp32", "fp16", "int8", "int4")
"""What a checkpoint converts to."""
ENCODER_PRECISIONS = ("fp32", "fp16", "int8")

# The file name endings that stand for each precision, best first. The order of the keys picks the default.
_SUFFIXES = {
    "fp32": ("",),
    "int8": ("_int8", "_quantized", "_uint8"),
    "int4": ("_q4",),
    "fp16": ("_fp16",),
    **{name: (f"_{name}",) for name in ("q4", "q4f16", "uint8", "quantized", "bnb4")},
}
_STEMS = ("model", "decoder_model_merged", "decoder_model")
# What a GPU takes first, for each precision: float16 activations.
_GPU_GRAPHS = {None: ("model_fp16", "model", "model_q4f16"), "int4": ("model_q4f16",)}


def default_precision(gpu: str | None) -> str:
    """What a checkpoint converts to, for a kind of GPU or for the CPU."""
    return "fp16" if gpu else "int8"


def check_precision(precision: str | None) -> None:
    """Raise ArgumentError unless some layout has this precision."""
    if precision is not None and (not isinstance(precision, str) or precision not in _SUFFIXES):
        raise ArgumentError(f"precision must be one of {', '.join(_SUFFIXES)}, not {precision!r}")


def list_files(folder: Path) -> set[str]:
    """The names in a folder that a layout could use."""
    return {path.relative_to(folder).as_posix() for path in (*folder.glob("*"), *folder.glob("onnx/*"))}


def is_built(files: Collection[str]) -> bool:
    """Whether the files have a genai_config.json, or are a conversion that has lost its own."""
    return GENAI_CONFIG in files or (RECORD_FILE in files and "config.json" not in files)


def is_checkpoint(files: Collection[str], precision: str | None) -> bool:
    """Whether the files are safetensors that could be converted to this precision."""
    has_weights = "model.safetensors" in files or "model.safetensors.index.json" in files
    return has_weights and "config.json" in files and precision in (None, *PRECISIONS)


def is_adapter(files: Collection[str]) -> bool:
    """Whether the files are a PEFT adapter's. Beside a model's own weights, such files are left over from a merge."""
    return ADAPTER_CONFIG in files and not (is_built(files) or is_checkpoint(files, None) or find_graph(files, None))


def find_graph(files: Collection[str], precision: str | None, gpu: str | None = None) -> str | None:
    """The exported graph to run, if there is one at this precision."""
    names = list(_GPU_GRAPHS.get(precision, ())) if gpu else []
    for variant in [precision] if precision else _SUFFIXES:
        names += [stem + suffix for stem in _STEMS for suffix in _SUFFIXES[variant]]
    for name in names:
        for graph in (f"{name}.onnx", f"onnx/{name}.onnx"):
            if graph in files:
                return graph
    graphs = [name for name in files if name.endswith(".onnx")]
    return graphs[0] if len(graphs) == 1 and not precision else None


def no_encoder_error(
    where: object, files: Collection[str], precision: str | None, objection: ModelError | None
) -> ModelError:
    """For files with no graph at this precision. `objection` is the converter's, if they are a checkpoint."""
    if graphs := [name for name in files if name.endswith(".onnx")]:
        return no_model_error(where, graphs, precision)
    advice = f"A model that does not convert may run as an export: `optimum-cli export onnx --model {where} FOLDER`"
    return ModelError(f"{objection or no_model_error(where, files, None)}. {advice}")


def no_model_error(where: object, files: Collection[str], precision: str | None) -> ModelError:
    """The error for files that hold nothing to run."""
    if precision and (others := [name for name in _SUFFIXES if find_graph(files, name) or is_checkpoint(files, name)]):
        return ModelError(f"{where} has no {precision} model; it has {', '.join(others)}")
    if nested := sorted(name.rpartition("/")[0] for name in files if name.endswith(f"/{GENAI_CONFIG}")):
        return ModelError(f"{where} holds several models: add one of {', '.join(nested)} to its name")
    if graphs := sorted(name for name in files if name.endswith(".onnx")):
        return ModelError(f"{where} has no model.onnx: name one of its graphs ({', '.join(graphs)})")
    return ModelError(f"{where} is not a model: {_what_is_missing(files)}")


def _what_is_missing(files: Collection[str]) -> str:
    if ADAPTER_CONFIG in files:
        return "it is a PEFT adapter, and those apply only to text models"
    if ADAPTER_WEIGHTS in files:
        return f"it has a PEFT adapter's weights, but {ADAPTER_CONFIG} is missing"
    if graphs := sorted(re.sub("[._]data$", "", name) for name in files if re.search(r"\.onnx[._]data$", name)):
        return f"it has the weights of {graphs[0]}, but that file is missing"
    if any(name.startswith("model") and name.endswith(".safetensors") for name in files):
        absent = "model.safetensors.index.json" if "config.json" in files else "config.json"
        return f"it has safetensors weights, but {absent} is missing"
    if any(name.startswith("pytorch_model") for name in files):
        return "it has only pickled PyTorch weights, which can run code: save them as safetensors"
    if "config.json" in files:
        return "it has a config.json, but model.safetensors or model.onnx is missing"
    return f"it has no {GENAI_CONFIG}, .onnx or .gguf file, or config.json with safetensors"
