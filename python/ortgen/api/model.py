"""A loaded model."""

import dataclasses
import json
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ortgen import _core
from ortgen._arguments import thread_count
from ortgen._errors import ArgumentError, ModelError, OrtException
from ortgen.api.config import Config
from ortgen.config.genai_config import provider_options, section
from ortgen.loading import ModelSource
from ortgen.runtime.library import default_threads, load_runtime
from ortgen.runtime.providers import choose_providers

if TYPE_CHECKING:
    from ortgen.api.generator_params import GeneratorParams
    from ortgen.api.processor import MultiModalProcessor


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    """What was loaded, and how it runs."""

    id: str
    folder: Path
    graph: Path
    tokenizer_folder: Path
    type: str
    vocab_size: int
    context_length: int
    layers: int
    """0, like the next two, for a graph with no cache."""
    kv_heads: int
    head_size: int
    device: str
    threads: int
    tuned: bool
    """Whether it runs on ortgen's own operators."""
    reason: str
    """Why it does or does not."""


class Model(_core.Model):
    """A model, ready to generate. Safe to share between threads.

    `spec` is a `Config`, a model or checkpoint folder, an .onnx file, an http(s) URL or a name on the hub.

    - `precision` is what a checkpoint is converted to (default "int8"), or picks among an export's variants.
    - `threads` defaults to the config's, then $ONNXRUNTIME_INTRA_OP_NUM_THREADS, then the physical cores available.
    - `tuned=False`, like ORTGEN_TUNED=0, runs the graph on ONNX Runtime's own operators.
    - `device` is "cpu", "cuda", "cuda:N", "dml", "webgpu" or "auto". The default is the config's providers.
    - `tokenizer` is a folder, tokenizer.json or hub name, for a model that has no tokenizer beside it.
    """

    def __init__(
        self,
        spec: ModelSource | Config,
        *,
        precision: str | None = None,
        threads: int | None = None,
        tuned: bool | None = None,
        device: str | None = None,
        tokenizer: ModelSource | None = None,
    ) -> None:
        from ortgen.model.preparation import prepare  # Imports the graph library, which is slow.

        _check_arguments(threads, tuned)
        load_runtime()
        source = _config_of(spec, precision, tokenizer)
        files = dataclasses.replace(source._files, config=source._snapshot())
        self._threads = _settle_session(files.config, threads, device)
        config = json.dumps(files.config)
        try:
            _core.Model._check_config(config)
        except ModelError as error:
            raise ModelError(f"cannot load {files.folder}: {error}") from None
        graph = prepare(files, source._model_data, tuned)
        try:
            path = os.fsencode(graph.path or files.graph)
            super().__init__(config, path, graph.data, graph.external, graph.traits, graph.program, graph.whisper)
        except (ModelError, OrtException) as error:
            raise type(error)(f"cannot load {files.graph}: {error}") from None
        self._files = files
        self._tuned = graph.program is not None
        self._paged = graph.program is not None and graph.program.paged
        self._reason = graph.reason
        self._mels = graph.mels
        _warn_of_lost_eos(files.config["model"].get("eos_token_id"), self)

    @property
    def info(self) -> ModelInfo:
        """What was loaded, and how it runs."""
        files, decoder = self._files, self._files.config["model"]["decoder"]
        return ModelInfo(
            id=files.id,
            folder=files.folder.path,
            graph=files.graph,
            tokenizer_folder=files.tokenizer_folder.path,
            type=self.type,
            vocab_size=self.vocab_size,
            context_length=self.context_length,
            layers=decoder.get("num_hidden_layers") or 0,
            kv_heads=decoder.get("num_key_value_heads") or 0,
            head_size=decoder.get("head_size") or 0,
            device=self.device_type,
            threads=self._threads,
            tuned=self._tuned,
            reason=self._reason,
        )

    def generate(self, params: "GeneratorParams") -> list[list[int]]:
        """Run `params.input_ids` to completion. Returns equally long rows, each with its prompt."""
        from ortgen.api.generator import generate  # That module imports this one.

        return generate(self, params)

    def create_multimodal_processor(self) -> "MultiModalProcessor":
        """What turns audio and prompts into a Whisper model's inputs."""
        from ortgen.api.processor import MultiModalProcessor  # That module imports this one.

        return MultiModalProcessor(self)


def _check_arguments(threads: object, tuned: object) -> None:
    if threads is not None:
        thread_count(threads)
    if not isinstance(tuned, bool | None):
        raise ArgumentError(f"tuned must be True, False or None, not {tuned!r}")


def _warn_of_lost_eos(named: int | list[int] | None, model: Model) -> None:
    """The core drops an EOS id that the model has no logit for. -1 is how a config says that there is none."""
    lost = [token for token in (named if isinstance(named, list) else [named]) if token and token >= model.vocab_size]
    if lost:
        rest = f"only {model.eos_token_ids}" if model.eos_token_ids else "only a length limit"
        warnings.warn(
            f"{model._files.folder}: ignoring eos_token_id {lost}, outside the vocabulary of {model.vocab_size}; "
            f"{rest} can end a text",
            stacklevel=3,
        )


def _config_of(spec: ModelSource | Config, precision: str | None, tokenizer: ModelSource | None) -> Config:
    if not isinstance(spec, Config):
        return Config(spec, precision=precision, tokenizer=tokenizer)
    if precision is not None or tokenizer is not None:
        raise ArgumentError("a Config has already chosen its files: pass precision= and tokenizer= to Config instead")
    return spec


def _settle_session(config: dict[str, Any], threads: int | None, device: str | None) -> int:
    """Write the thread count and the providers into the config's session options, and return the count."""
    session = section(config, "model.decoder.session_options")
    session["intra_op_num_threads"] = (
        int(threads) if threads else session.get("intra_op_num_threads") or default_threads()
    )
    session["provider_options"] = choose_providers(provider_options(config), device)
    return cast(int, session["intra_op_num_threads"])
