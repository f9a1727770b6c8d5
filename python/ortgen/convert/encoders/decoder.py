"""A causal decoder as an embedding model: its layers with no cache, and no head."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ortgen.config.encoder_files import POOLING_FILE
from ortgen.config.encoder_modules import check_modules
from ortgen.convert.architecture import Architecture, read_architecture
from ortgen.convert.companions import write_json
from ortgen.convert.decoder.builder import DecoderBuilder
from ortgen.convert.decoder.parts import TOKENS_SHAPE, Parts, Rows, node_name
from ortgen.convert.encoders.builder import HIDDEN_STATES, Target
from ortgen.convert.job import Job
from ortgen.convert.matrices import Matrices
from ortgen.convert.operators import Matrix
from ortgen.convert.quantize import Quantized
from ortgen.convert.weights import Weights
from ortgen.sources.folder import ModelFolder

_FITTED_ROLES = ("qkv", "attention_out", "mlp_in", "mlp_out")


def read_embedding_decoder(folder: ModelFolder) -> Architecture:
    """Raises ModelError for a model that cannot convert."""
    model = read_architecture(folder)
    if len(model.attentions) < len(model.layers):
        model.config.refuse("a model with recurrent layers does not convert to an embedding model")
    if any(item.rotary and item.rotary.switch_length for item in model.attentions):
        model.config.refuse(
            "LongRoPE does not convert to an embedding model: a text's vector would depend on its batch"
        )
    # Some embedding models bring code that runs a decoder's weights with no causal mask.
    if model.config.section("auto_map").get("AutoModel"):
        model.config.refuse("auto_map names the model's own code, which may attend differently and which is never run")
    check_modules(folder)
    return model


def build_decoder(target: Target, model: Architecture, weights: Weights) -> None:
    parts = _FittedParts(target, model, weights)
    builder = DecoderBuilder(parts, cached=False)
    stream = builder.embed()
    for layer in range(len(model.layers)):
        stream = builder.layer(layer, stream)
        target.advance()
    target.graph.output(builder.hidden_states(stream), HIDDEN_STATES, parts.dtype, [*TOKENS_SHAPE, model.hidden_size])


class _FittedParts(Parts):
    """Its products take the matrices that the target fits, unless the checkpoint's are quantised already."""

    def __init__(self, target: Target, model: Architecture, weights: Weights) -> None:
        super().__init__(target.graph, model, weights, self._matrix, target.form)
        self._target, self._plain = target, Matrices(weights, target.form.precision)
        self._fitted: Quantized | None = None

    def project_parts(self, role: str, layer: int | None, x: ir.Value, parts: Sequence[Rows]) -> list[ir.Value]:
        is_calibrating = self._target.is_draft or self._target.samples
        if is_calibrating and role in _FITTED_ROLES and self.weights.stored(role, layer) is None:
            matrix = self.weights.matrix(role, layer).astype(np.float32)
            x, self._fitted = self._target.fit(node_name(role, layer), x, matrix)
        products = super().project_parts(role, layer, x, parts)
        self._fitted = None
        return products

    def _matrix(self, role: str, layer: int | None, expert: int | None = None) -> Matrix:
        return self._plain(role, layer, expert) if self._fitted is None else self._fitted


def complete_configs(job: Job, model: Architecture) -> None:
    """State the graph's length under the usual key, and the pooling that sentence-transformers would assume."""
    config = job.source.read_json("config.json")
    write_json(job.folder / "config.json", config | {"max_position_embeddings": model.context_length})
    has_pooling = job.source.has("modules.json") or job.source.has(POOLING_FILE)
    if not has_pooling and "ForCausalLM" in str(config.get("architectures")):
        (job.folder / Path(POOLING_FILE).parent).mkdir()
        write_json(job.folder / POOLING_FILE, {"pooling_mode": "lasttoken"})
