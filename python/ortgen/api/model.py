"""A loaded model."""

import dataclasses
from pathlib import Path
from typing import NoReturn

from ortgen._errors import ArgumentError, ModelError
from ortgen.api.config import Config, edited_files
from ortgen.api.generator import generate
from ortgen.api.generator_params import GeneratorParams
from ortgen.api.handle import Handle, unwrap
from ortgen.api.processor import MultiModalProcessor
from ortgen.api.unsupported import NO_STREAMING
from ortgen.config.spec import DECODER
from ortgen.loading import ModelSource
from ortgen.model.loaded import LoadedModel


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


class Model(Handle[LoadedModel]):
    """A model, ready to generate. Safe to share between threads.

    `spec` is a `Config`, a model or checkpoint folder, an .onnx file, an http(s) URL or a name on the hub.

    - `precision` is what a checkpoint is converted to (default "int8", or "fp16" on a GPU), or picks among an export's
      variants.
    - `threads` defaults to the config's, then $ONNXRUNTIME_INTRA_OP_NUM_THREADS, then the physical cores available.
    - `tuned=False`, like ORTGEN_TUNED=0, runs the graph on ONNX Runtime's own operators.
    - `device` is "cpu", "cuda", "cuda:N", "dml", "webgpu" or "auto". The default is the config's providers.
    - `tokenizer` is a folder, tokenizer.json or hub name, for a model that has no tokenizer beside it.
    - `kv_precision="int8"` about halves the KV cache of a quantised model that is tuned whole on the CPU.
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
        kv_precision: str | None = None,
    ) -> None:
        if isinstance(spec, Config) and (precision is not None or tokenizer is not None):
            raise ArgumentError(
                "a Config has already chosen its files: pass precision= and tokenizer= to Config instead"
            )
        source = edited_files(spec) if isinstance(spec, Config) else spec
        super().__init__(
            LoadedModel(
                source,
                precision=precision,
                threads=threads,
                tuned=tuned,
                device=device,
                tokenizer=tokenizer,
                kv_precision=kv_precision,
            )
        )

    @property
    def type(self) -> str:
        """The config's model type, such as 'llama'."""
        return unwrap(self).spec.type

    @property
    def device_type(self) -> str:
        """'CPU', 'CUDA', 'DirectML', 'WebGPU' or another provider."""
        return unwrap(self).core.device_type

    @property
    def vocab_size(self) -> int:
        """The number of logits at each position."""
        return unwrap(self).spec.vocab_size

    @property
    def context_length(self) -> int:
        """The longest sequence allowed."""
        return unwrap(self).spec.context_length

    @property
    def bos_token_id(self) -> int:
        """The id that begins a text."""
        return unwrap(self).spec.tokens.bos

    @property
    def pad_token_id(self) -> int:
        """The id that fills out a batch."""
        return unwrap(self).spec.tokens.pad

    @property
    def eos_token_ids(self) -> list[int]:
        """The ids that end a text."""
        return list(unwrap(self).spec.tokens.eos)

    @property
    def info(self) -> ModelInfo:
        """What was loaded, and how it runs."""
        model = unwrap(self)
        spec = model.spec
        return ModelInfo(
            id=model.id,
            folder=model.folder.path,
            graph=model.folder.path / spec.graphs[DECODER],
            tokenizer_folder=model.tokenizer_folder.path,
            type=spec.type,
            vocab_size=spec.vocab_size,
            context_length=spec.context_length,
            layers=spec.layers,
            kv_heads=spec.kv_heads,
            head_size=spec.head_size,
            device=model.core.device_type,
            threads=spec.session.threads,
            tuned=model.is_tuned,
            reason=model.tuning_reason,
        )

    def generate(self, params: GeneratorParams) -> list[list[int]]:
        """Run `params.input_ids` to completion. Returns equally long rows, each with its prompt."""
        return generate(self, params)

    def create_multimodal_processor(self) -> MultiModalProcessor:
        """What turns audio and prompts into a Whisper model's inputs."""
        return MultiModalProcessor(self)

    def create_streaming_processor(self) -> NoReturn:
        """Not supported: raises `ModelError`."""
        raise ModelError(NO_STREAMING)
