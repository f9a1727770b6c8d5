"""From the name of an encoder to a loaded graph, its tokenizer and what its output means."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._errors import ModelError, OrtException
from ortgen.config.encoder_files import RECIPE_FILES
from ortgen.config.settings import Settings
from ortgen.config.spec import ENCODER, ModelSpec, ProviderSpec, SessionSpec, TensorNames, TokenIds
from ortgen.config.tokenizer_files import TOKENIZER_PATTERNS
from ortgen.loading import ModelSource
from ortgen.loading.encoders import find_encoder
from ortgen.model.encoders.classes import Classes, read_classes
from ortgen.model.encoders.prompts import Prompts, read_prompts
from ortgen.model.encoders.recipe import Recipe, read_recipe
from ortgen.model.encoders.tokenizer import EncoderTokenizer
from ortgen.model.preparation import load_graphs
from ortgen.runtime.library import load_runtime
from ortgen.runtime.providers import choose_providers
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import RECORD_FILE

COMPANIONS = (
    "config.json",
    *RECIPE_FILES,
    *(f"{place}{name}" for place in ("", "onnx/", "tokenizer/") for name in TOKENIZER_PATTERNS),
)
# These number their positions from just after the padding's, which is 1, so two of the table's rows are never a text's.
_OFFSET_FAMILIES = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text")
_USUAL_LENGTH = 512
_TENSOR_NAMES = TensorNames(token_type_ids="token_type_ids", logits="")
# How ONNX Runtime reports a row that a table lacks, whether the graph gathers from the table or slices it.
_PAST_A_TABLE = re.compile("out of data bounds|out of range|broadcast|invalid expand shape", re.IGNORECASE)


@dataclass(frozen=True)
class LoadedEncoder:
    """A model that is ready to run."""

    graph: _core.TextEncoder
    device_type: str
    path: Path
    tokenizer: EncoderTokenizer
    head: Recipe | Classes
    """What becomes of the graph's output: an embedding, or probabilities."""
    prompts: Prompts
    default_length: int
    """The tokens that the model is meant to read."""
    length_limit: int | None
    """The most that it can read, if its files tell."""
    is_tuned: bool
    tuning_reason: str
    skips_padding: bool
    """Whether its layers spend no work on a batch's padding."""

    def forward(self, rows: list[list[int]], types: Sequence[Sequence[int]] = ()) -> npt.NDArray[np.float32]:
        """The graph's output for a batch of token ids, and any of their types."""
        try:
            return self.graph.forward(rows, types)
        except OrtException as error:
            if not _PAST_A_TABLE.search(str(error)):
                raise
            raise OrtException(
                f"{self.path.name} cannot read {max(map(len, rows))} tokens with ids up to {max(map(max, rows))}: "
                "tokenizer.json may be another model's, or max_position_embeddings in config.json too large. "
                f"ONNX Runtime says: {error}"
            ) from None


def load_encoder(
    spec: ModelSource, precision: str | None, threads: int, spin: bool, device: str | None
) -> LoadedEncoder:
    """Fetch a model if need be, check its files and make its session."""
    load_runtime()
    providers = [ProviderSpec(name, entry[name], {}) for entry in choose_providers([], device) for name in entry]
    folder, filename = find_encoder(spec, precision, COMPANIONS, device)
    path = folder.file(filename)
    config = Settings.read(folder, "config.json", optional=True)
    tokenizer = EncoderTokenizer(_tokenizer_folder(folder, filename), is_export=not folder.has(RECORD_FILE))
    first_position = 2 if config.get("model_type") in _OFFSET_FAMILIES else 0
    session = SessionSpec(threads, _session_options(spin), providers)
    positions = max((config.limit("max_position_embeddings") or 0) - first_position, 0)
    tokens = TokenIds(pad=tokenizer.pad_id)
    model_spec = ModelSpec({ENCODER: filename}, session, _TENSOR_NAMES, tokens, context_length=positions)
    loaded = load_graphs(os.fspath(spec), folder, model_spec, {}, None)
    try:
        graph = _core.TextEncoder(loaded.core, first_position)
    except (ModelError, OrtException) as error:
        raise type(error)(f"cannot load {path}: {error}") from None

    head = _read_head(folder, config, graph.shape)
    limit = _least(positions, graph.shape.fixed_length)
    meant = head.max_length if isinstance(head, Recipe) else None
    length = _least(meant or tokenizer.max_length, limit) or _USUAL_LENGTH
    if length <= len(tokenizer.frame):
        file = "config.json" if length == limit else "sentence_bert_config.json" if meant else "tokenizer_config.json"
        raise ModelError(f"{file} in {folder} limits a text to {length} tokens, which its special tokens fill")
    return LoadedEncoder(
        graph=graph,
        device_type=loaded.core.device_type,
        path=path,
        tokenizer=tokenizer,
        head=head,
        prompts=read_prompts(folder),
        default_length=length,
        length_limit=limit,
        is_tuned=loaded.tuning.program is not None,
        tuning_reason=loaded.tuning_reason,
        skips_padding=loaded.tuning.skips_padding,
    )


def _tokenizer_folder(folder: ModelFolder, graph: str) -> ModelFolder:
    places = (Path(graph).parent, Path(), Path("tokenizer"))
    return next((folder.subfolder(place) for place in places if folder.has(place / "tokenizer.json")), folder)


def _session_options(spin: bool) -> dict[str, str]:
    return {
        "inter_op_num_threads": "1",
        "session.intra_op.allow_spinning": str(int(spin)),
        "session.inter_op.allow_spinning": "0",
    }


def _read_head(folder: ModelFolder, config: Settings, shape: _core.EncoderShape) -> Recipe | Classes:
    architectures = str(config.get("architectures"))
    if shape.output == "start_logits" or (shape.output == "logits" and shape.per_token):
        raise ModelError(
            f"{folder} gives {shape.output} for every token: export it with --task feature-extraction to embed, "
            "or text-classification to classify"
        )
    if shape.output == "logits" or (not shape.per_token and "ForSequenceClassification" in architectures):
        return read_classes(config, shape.width)
    return read_recipe(folder, shape)


def _least(*lengths: int | None) -> int | None:
    return min((length for length in lengths if length is not None and length > 0), default=None)
