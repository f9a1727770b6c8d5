"""A generative model, loaded: its spec, its tokenizer and its handles in the core."""

import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._arguments import count, thread_count
from ortgen._errors import ArgumentError, ModelError
from ortgen.config.genai_config import provider_options, section
from ortgen.config.model_files import ModelFiles
from ortgen.config.spec_parser import parse_spec
from ortgen.loading import GENERATIVE, Kind, ModelSource, resolve
from ortgen.loading.adapters import changes_tower
from ortgen.loading.locate import check_device
from ortgen.media.image_prompts import PromptImages
from ortgen.model.adapters import Base, load_adapted
from ortgen.model.images import ImageEncoder
from ortgen.model.preparation import LoadedGraphs, load_graphs, reason_not_to_tune
from ortgen.model.search import configured_params
from ortgen.model.tower import Tower
from ortgen.runtime.cores import default_threads
from ortgen.runtime.library import load_runtime
from ortgen.runtime.providers import choose_providers
from ortgen.sources.folder import ModelFolder
from ortgen.text.grammar import GrammarCompiler
from ortgen.text.tokenizer import LoadedTokenizer
from ortgen.text.tokenizer_files import load_tokenizer

_DEFAULT_MELS = 80
KV_BITS = {"int8": 8, "int16": 16, "fp32": 32}


class LoadedModel:
    """Safe to share between threads. The arguments are `ortgen.Model`'s; `source`'s config becomes this object's."""

    def __init__(
        self,
        source: ModelSource | ModelFiles,
        *,
        precision: str | None = None,
        threads: int | None = None,
        tuned: bool | None = None,
        device: str | None = None,
        tokenizer: ModelSource | None = None,
        kv_precision: str | None = None,
        kinds: Collection[Kind] = GENERATIVE,
    ) -> None:
        threads = None if threads is None else thread_count(threads)
        if not isinstance(tuned, bool | None):
            raise ArgumentError(f"tuned must be True, False or None, not {tuned!r}")
        if kv_precision not in (None, *KV_BITS):
            raise ArgumentError(f"kv_precision must be one of {', '.join(KV_BITS)}, not {kv_precision!r}")
        load_runtime()
        files = source
        if not isinstance(files, ModelFiles):
            check_device(files, device)
            files = resolve(files, precision=precision, device=device, tokenizer=tokenizer, kinds=kinds)
        self.id, self.folder, self.tokenizer_folder = files.id, files.folder, files.tokenizer_folder

        session = section(files.config, "model.decoder.session_options")
        session["intra_op_num_threads"] = threads or session.get("intra_op_num_threads") or default_threads()
        session["provider_options"] = choose_providers(provider_options(files.config), device)
        try:
            self.spec = spec = parse_spec(files.config, str(files.folder))
        except ModelError as error:
            raise ModelError(f"cannot load {files.folder}: {error}") from None

        # A graph's data files are named after it.
        own = {name: data for name, data in files.data.items() if spec.vision and name.startswith(spec.vision.filename)}
        files = replace(files, data={name: data for name, data in files.data.items() if name not in own})

        def load(data: Mapping[str, bytes]) -> LoadedGraphs:
            return load_graphs(self.id, self.folder, spec, data, tuned, KV_BITS.get(kv_precision or ""))

        graphs = load_adapted(files, spec, load, may_be_whole=not (reason_not_to_tune(tuned) or spec.session.providers))
        self.core, self.tuning_reason = graphs.core, graphs.tuning_reason
        program, self.pages_on_device = graphs.tuning.program, graphs.tuning.pages_on_device
        self.is_tuned = program is not None or self.pages_on_device
        self.is_exact = program is not None and program.paged
        """Whether a token's logits depend on nothing but the tokens before it."""
        if kv_precision and not self.is_exact:
            raise ArgumentError(f"kv_precision needs a model that is tuned whole on the CPU, but {self.tuning_reason}")
        self.kv_precision = kv_precision
        features = graphs.inputs.get(spec.conditioning.input, ()) if spec.conditioning else ()
        self.mels = self._mel_bands(features) if spec.conditioning and not spec.source else None
        """The bands in a speech model's audio features."""
        tower = partial(Tower, self.id, self.folder, spec, own, tuned)
        self.images = ImageEncoder(self.folder, spec, tower) if spec.vision else None
        """None unless the model takes images."""
        self.own_adapter = files.adapter
        """The PEFT adapter that the model was named by, if any."""
        self._text_only_adapters: weakref.WeakKeyDictionary[_core.Conditioning, ModelFolder] = (
            weakref.WeakKeyDictionary()
        )
        if self.images and files.adapter and changes_tower(files.adapter):
            self.images.obstacle = _tower_is_adapted(files.adapter)
        self._base = None if files.data else Base(files, spec, graphs.tuning.adaptable)  # The bytes are not kept.
        self.grammars = GrammarCompiler(
            files.tokenizer_folder, spec.vocab_size, spec.tokens.eos, starts_text=spec.source is not None
        )
        self._default_params: _core.GeneratorParams | None = None

    def load_tokenizer(self) -> LoadedTokenizer:
        """A tokenizer with options of its own."""
        files = load_tokenizer(self.tokenizer_folder)
        return LoadedTokenizer(files, self.spec.tokens, for_sources=self.spec.source is not None)

    def load_adapter(self, folder: ModelFolder) -> _core.Conditioning:
        """What makes a sequence run under a PEFT adapter, in place of the model's own if it has one."""
        if not self.is_exact:
            raise ModelError(
                f"cannot load {folder} beside {self.id}: choosing among PEFT adapters needs every layer on the CPU's "
                f"tuned path ({self.tuning_reason}). Load the adapter's folder as the model instead"
            )
        if not self._base:
            raise ModelError(
                f"cannot load {folder} beside {self.id}: a PEFT adapter needs the graph's file, not its bytes"
            )
        adapter = _core.Conditioning.of_adapter(self.core, self._base.pack(folder))
        if self.images and changes_tower(folder):
            warnings.warn(_tower_is_adapted(folder), stacklevel=2)
            self._text_only_adapters[adapter] = folder
        return adapter

    def conditioning(
        self, images: PromptImages | None, adapter: _core.Conditioning | None, is_cancelled: Callable[[], bool] = bool
    ) -> _core.Conditioning | None:
        """What a prompt runs under. This encodes those of its images that are new."""
        if not (self.images and images and images.pictures):
            return adapter
        if adapter and (folder := self._text_only_adapters.get(adapter)):
            raise ArgumentError(_tower_is_adapted(folder))
        return _core.with_spans(self.core, self.images.spans_of(images, is_cancelled), adapter)

    def new_params(self) -> _core.GeneratorParams:
        """Settings that start from the config's."""
        self._default_params = self._default_params or configured_params(self.core, self.spec)
        return self._default_params.copy()

    def set_guidance(
        self, params: _core.GeneratorParams, kind: str, data: str | Mapping[str, Any], *, fast_forward: bool = False
    ) -> None:
        """See `GeneratorParams.set_guidance`."""
        params.set_grammar(None if (kind, data) == ("", "") else self.grammars.compile(kind, data), fast_forward)

    def score(
        self, texts: Iterable[npt.ArrayLike], batch_size: int, adapter: _core.Conditioning | None = None
    ) -> list[npt.NDArray[np.float32]]:
        """See `ortgen.score`."""
        size, rows = count("batch_size", batch_size, 1), list(texts)
        batches = (rows[start : start + size] for start in range(0, len(rows), size))
        return [row for batch in batches for row in _core.score(self.core, batch, adapter)]

    def _mel_bands(self, shape: tuple[int | None, ...]) -> int:
        declared = shape[1] if len(shape) == 3 else None
        mels = declared or self.folder.read_json("config.json", optional=True).get("num_mel_bins")
        return mels if type(mels) is int and 0 < mels <= 512 else _DEFAULT_MELS


def _tower_is_adapted(adapter: ModelFolder) -> str:
    return f"{adapter} also changes the image tower, which ortgen cannot adapt: to use images, merge it into its base"
