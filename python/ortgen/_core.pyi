"""
ortgen's C++ core. Import from ortgen instead.
"""

from __future__ import annotations

import collections.abc
import os
import typing

import numpy
import numpy.typing

__all__: list[str] = [
    "MAX_DRAFT_TOKENS",
    "Adapters",
    "Clip",
    "DeviceArray_float",
    "DeviceArray_int32",
    "Engine",
    "Generator",
    "GeneratorParams",
    "GraphTraits",
    "LayerCache",
    "Model",
    "Projection",
    "RawSequence",
    "RotaryTable",
    "Routine",
    "RoutineValue",
    "Scheduler",
    "Tokenizer",
    "TokenizerStream",
    "TunedProgram",
    "WhisperNames",
    "WhisperParts",
    "WhisperRules",
    "WhisperSource",
    "copied_bytes",
    "instruction_sets",
    "load_ort",
    "position_logits",
    "probe_provider",
    "provider_names",
    "raw_forward",
    "register_provider_library",
    "score",
    "set_log_callback",
    "set_log_options",
    "unregister_provider_library",
]

class RoutineValue:
    """
    A matrix inside a routine.
    """

class Projection:
    """
    A packed matrix and its bias.
    """

class LayerCache:
    """
    One layer's place in the paged cache.
    """

class RotaryTable:
    """
    Cosines and sines by position.
    """
    def __init__(
        self,
        pairs: typing.SupportsInt | typing.SupportsIndex,
        cos: typing.Annotated[numpy.typing.ArrayLike, numpy.float32],
        sin: typing.Annotated[numpy.typing.ArrayLike, numpy.float32],
        beyond: typing.SupportsInt | typing.SupportsIndex,
    ) -> None: ...

class Routine:
    """
    The steps of one node. Each method adds one and returns its result.
    """
    def activation(self, input: RoutineValue, name: str) -> RoutineValue: ...
    def attention(
        self,
        query: tuple[RoutineValue, typing.SupportsInt | typing.SupportsIndex],
        key: tuple[RoutineValue, typing.SupportsInt | typing.SupportsIndex],
        value: tuple[RoutineValue, typing.SupportsInt | typing.SupportsIndex],
        heads: typing.SupportsInt | typing.SupportsIndex,
        cache: LayerCache,
        scale: typing.SupportsFloat | typing.SupportsIndex,
        softcap: typing.SupportsFloat | typing.SupportsIndex,
        window: typing.SupportsInt | typing.SupportsIndex,
        rotary: collections.abc.Sequence[RotaryTable],
        interleaved: bool,
    ) -> RoutineValue: ...
    def columns(
        self,
        input: RoutineValue,
        first: typing.SupportsInt | typing.SupportsIndex,
        width: typing.SupportsInt | typing.SupportsIndex,
    ) -> RoutineValue: ...
    def combine(self, multiply: bool, left: RoutineValue, right: RoutineValue) -> RoutineValue: ...
    def combine_constant(
        self, multiply: bool, left: RoutineValue, row: typing.Annotated[numpy.typing.ArrayLike, numpy.float32]
    ) -> RoutineValue: ...
    def embedding(self, table: Projection) -> RoutineValue: ...
    def input(self, width: typing.SupportsInt | typing.SupportsIndex) -> RoutineValue: ...
    def linear(
        self,
        input: RoutineValue,
        main: Projection,
        activation: str,
        multiplier: Projection | None,
        residual: RoutineValue | None,
    ) -> RoutineValue: ...
    def norm(
        self,
        input: RoutineValue,
        weight: typing.Annotated[numpy.typing.ArrayLike, numpy.float32],
        bias: typing.Annotated[numpy.typing.ArrayLike, numpy.float32] | None,
        epsilon: typing.SupportsFloat | typing.SupportsIndex,
        centre: bool,
    ) -> RoutineValue: ...
    def selection(self, input: RoutineValue) -> RoutineValue: ...

class TunedProgram:
    """
    The weights and routines behind a rewritten graph.
    """
    def __init__(self) -> None: ...
    def add_layer_cache(
        self,
        kv_heads: typing.SupportsInt | typing.SupportsIndex,
        head_size: typing.SupportsInt | typing.SupportsIndex,
        half: bool,
    ) -> LayerCache: ...
    def add_routine(self) -> Routine: ...
    def pack_float(
        self,
        inputs: typing.SupportsInt | typing.SupportsIndex,
        outputs: typing.SupportsInt | typing.SupportsIndex,
        transposed: bool,
        values: typing.Annotated[numpy.typing.ArrayLike, numpy.float32],
        bias: typing.Annotated[numpy.typing.ArrayLike, numpy.float32] | None,
    ) -> Projection: ...
    def pack_quantised(
        self,
        inputs: typing.SupportsInt | typing.SupportsIndex,
        outputs: typing.SupportsInt | typing.SupportsIndex,
        bits: typing.SupportsInt | typing.SupportsIndex,
        group_size: typing.SupportsInt | typing.SupportsIndex,
        values: typing.Annotated[numpy.typing.ArrayLike, numpy.uint8],
        scales: typing.Annotated[numpy.typing.ArrayLike, numpy.float32],
        zero_points: typing.Annotated[numpy.typing.ArrayLike, numpy.uint8] | None,
        bias: typing.Annotated[numpy.typing.ArrayLike, numpy.float32] | None,
    ) -> Projection: ...
    @property
    def instruction_set(self) -> str: ...

class WhisperSource:
    """
    One graph of a Whisper model.
    """
    def __init__(
        self,
        path: bytes,
        graph: bytes,
        external_files: collections.abc.Mapping[str, bytes],
        program: TunedProgram | None,
    ) -> None: ...

class WhisperNames:
    """
    The tensors that a text model lacks.
    """
    def __init__(
        self,
        features: str,
        hidden_states: str,
        cross_past_key: str,
        cross_past_value: str,
        cross_present_key: str,
        cross_present_value: str,
    ) -> None: ...

class WhisperParts:
    """
    What a Whisper model has besides the graph that decodes.
    """
    def __init__(
        self, encoder: WhisperSource | None, opener: WhisperSource | None, names: WhisperNames, shares_cross: bool
    ) -> None: ...

class WhisperRules:
    """
    Suppression and timestamp rules.
    """
    def __init__(
        self,
        end_of_text: typing.SupportsInt | typing.SupportsIndex,
        first_timestamp: typing.SupportsInt | typing.SupportsIndex,
        max_initial_timestamp: typing.SupportsInt | typing.SupportsIndex,
        suppressed: collections.abc.Sequence[typing.SupportsInt | typing.SupportsIndex],
    ) -> None: ...

class GraphTraits:
    """
    What the loader found among a graph's nodes.
    """
    def __init__(
        self,
        attends_by_length: bool,
        cache_in_place: bool,
        rotary_switch_length: typing.SupportsInt | typing.SupportsIndex,
    ) -> None: ...

class Model:
    """
    A loaded model.
    """
    @staticmethod
    def _check_config(config: str) -> None: ...
    def __init__(
        self,
        config: str,
        path: os.PathLike | str | bytes,
        graph: bytes,
        external_files: collections.abc.Mapping[str, bytes],
        traits: GraphTraits,
        program: TunedProgram | None,
        whisper: WhisperParts | None,
    ) -> None: ...
    def _token_logprobs(self, tokens: typing.Any) -> numpy.typing.NDArray[numpy.float32] | None:
        """
        The graph's own token_logprobs, if it has that output.
        """
    @property
    def _cache_bytes(self) -> int:
        """
        The KV cache memory that live sequences hold.
        """
    @property
    def bos_token_id(self) -> int:
        """
        The id that begins a text.
        """
    @property
    def context_length(self) -> int:
        """
        The longest sequence allowed.
        """
    @property
    def device_type(self) -> str:
        """
        'CPU', 'CUDA', 'DirectML', 'WebGPU' or another provider.
        """
    @property
    def eos_token_ids(self) -> list[int]:
        """
        The ids that end a text.
        """
    @property
    def pad_token_id(self) -> int:
        """
        The id that fills out a batch.
        """
    @property
    def type(self) -> str:
        """
        The config's model type, such as 'llama'.
        """
    @property
    def vocab_size(self) -> int:
        """
        The number of logits at each position.
        """

class Adapters:
    """
    LoRA adapters for one model.
    """
    def __init__(self, model: Model) -> None: ...
    def _load(self, path: os.PathLike | str | bytes, name: str) -> None: ...
    def unload(self, name: str) -> None:
        """
        Free an adapter. Raises if the name is unknown or a generator has it active.
        """

class Clip:
    """
    Audio features `[1, mels, frames]`, encoded at most once.
    """
    def __init__(self, model: Model, features: typing.Annotated[numpy.typing.ArrayLike, numpy.float32]) -> None: ...

class RawSequence:
    """
    One sequence of a model's decoder. For tests.
    """
    def __init__(self, model: Model) -> None: ...
    def __len__(self) -> int: ...
    def fork(self) -> RawSequence: ...
    def truncate(self, length: typing.SupportsInt | typing.SupportsIndex) -> None: ...

class TokenizerStream:
    """
    Decodes tokens one at a time; see `Tokenizer.create_stream`.
    """
    def decode(self, token: typing.Any) -> str:
        """
        The text that this token completes: whole characters, or nothing yet.
        """
    def flush(self) -> str:
        """
        The text that was held back. Call it when no more tokens will come.
        """
    @property
    def stop_index(self) -> int | None:
        """
        The index of the stop string that ended the text, or None.
        """

class Tokenizer:
    """
    The core of `ortgen.Tokenizer`.
    """
    def __init__(
        self,
        vocabulary: typing.Any,
        vocab_size: typing.SupportsInt | typing.SupportsIndex,
        pad_token_id: typing.SupportsInt | typing.SupportsIndex,
    ) -> None: ...
    def _create_stream(self, stop: collections.abc.Sequence[str], context: typing.Any) -> TokenizerStream: ...
    def _encode(self, text: str) -> numpy.typing.NDArray[numpy.int32]: ...
    def _encode_batch(self, texts: collections.abc.Sequence[str]) -> numpy.typing.NDArray[numpy.int32]: ...
    def _set_options(self, add_special_tokens: bool | None = None, skip_special_tokens: bool | None = None) -> None: ...
    def decode(self, tokens: typing.Any) -> str:
        """
        The text of one row of token ids.
        """
    def decode_batch(self, tokens: typing.Any) -> list[str]:
        """
        The text of each row of token ids.
        """
    @property
    def pad_token_id(self) -> int:
        """
        The id that pads the rows of a batch.
        """

class GeneratorParams:
    """
    The core of `ortgen.GeneratorParams`.
    """
    def __init__(self, model: Model) -> None: ...
    def _config_search_json(self) -> str: ...
    def _search(self) -> list[tuple[str, bool | int | float]]: ...
    def _set_grammar(self, matcher: typing.Any, fast_forward: bool) -> None: ...
    def _set_search(
        self,
        values: collections.abc.Sequence[
            tuple[str, bool | typing.SupportsInt | typing.SupportsIndex | typing.SupportsFloat | typing.SupportsIndex]
        ],
        logit_bias: collections.abc.Sequence[
            tuple[typing.SupportsInt | typing.SupportsIndex, typing.SupportsFloat | typing.SupportsIndex]
        ]
        | None,
    ) -> None: ...
    def _set_speculative(
        self,
        values: collections.abc.Sequence[
            tuple[str, bool | typing.SupportsInt | typing.SupportsIndex | typing.SupportsFloat | typing.SupportsIndex]
        ],
        draft_model: Model | None,
    ) -> None: ...
    def _set_whisper_rules(self, rules: WhisperRules) -> None: ...
    def _speculative(self) -> list[tuple[str, bool | int | float]]: ...
    @property
    def _capture_batch_size(self) -> int: ...
    @_capture_batch_size.setter
    def _capture_batch_size(self, arg0: typing.SupportsInt | typing.SupportsIndex) -> None: ...
    @property
    def input_ids(self) -> numpy.typing.NDArray[numpy.int32]:
        """
        The early API's prompt: token ids as `[length]` or `[batch, length]`.
        """
    @input_ids.setter
    def input_ids(self, arg1: typing.Any) -> None: ...

class DeviceArray_float:
    """
    A snapshot of a generator's logits or tokens, which outlives it.
    """
    def get_array(self) -> numpy.typing.NDArray[numpy.float32]:
        """
        A copy of the values on the host.
        """

class DeviceArray_int32:
    """
    A snapshot of a generator's logits or tokens, which outlives it.
    """
    def get_array(self) -> numpy.typing.NDArray[numpy.int32]:
        """
        A copy of the values on the host.
        """

class Generator:
    """
    The core of `ortgen.Generator`.
    """
    def __init__(self, model: Model, params: GeneratorParams) -> None: ...
    def _sequence_count(self) -> int: ...
    def _set_clips(self, clips: collections.abc.Sequence[Clip]) -> None: ...
    def append_tokens(self, tokens: typing.Any) -> None:
        """
        Adds token ids to the prompt and runs the model on them. A batch is `[batch, length]`, padded on the right.
        """
    def compute_logits(self) -> None:
        """
        Runs the model for the next token. Optional: `generate_next_token` does so when needed.
        """
    def device_logits(self) -> DeviceArray_float:
        """
        What `get_logits` returns, as a `DeviceArray_float`.
        """
    def device_tokens(self) -> DeviceArray_int32:
        """
        What `get_next_tokens` returns, as a `DeviceArray_int32`.
        """
    def generate_next_token(self) -> None:
        """
        Chooses and appends a token for each row.
        """
    def get_input(self, name: str) -> numpy.ndarray:
        """
        An input of the last pass.
        """
    def get_logits(self) -> numpy.typing.NDArray[numpy.float32]:
        """
        The next token's logits before any penalty, `[batch * beams, 1, vocab_size]`.
        """
    def get_next_tokens(self) -> numpy.typing.NDArray[numpy.int32]:
        """
        The latest token of each row, `[batch * beams]`.
        """
    def get_output(self, name: str) -> numpy.ndarray:
        """
        An output of the last pass, recomputed.
        """
    def get_sequence(self, index: typing.Any) -> numpy.typing.NDArray[numpy.int32]:
        """
        The tokens of one row, prompt included.
        """
    def get_speculative_stats(self) -> dict[str, float]:
        """
        Counts of the tokens that were drafted and accepted.
        """
    def is_done(self) -> bool:
        """
        Whether every row has reached EOS, or the length limit.
        """
    def rewind_to(self, new_length: typing.Any) -> None:
        """
        Keeps the first `new_length` tokens.
        """
    def set_active_adapter(self, adapters: Adapters, name: str) -> None:
        """
        Applies a loaded LoRA adapter.
        """
    def set_logits(self, logits: typing.Any) -> None:
        """
        Replaces the logits from which the next token is chosen.
        """
    def set_model_input(self, name: str, value: typing.Any) -> None:
        """
        Feeds an extra input to every later pass.
        """
    def set_runtime_option(self, key: str, value: str) -> None:
        """
        `terminate_session` set to `1`, from any thread, aborts the pass under way and all later ones until `0`.
        """
    def token_count(self) -> int:
        """
        The length of the sequences, prompt and padding included.
        """

class Scheduler:
    """
    The Engine's scheduler.
    """
    def __init__(
        self,
        max_batch_size: typing.SupportsInt | typing.SupportsIndex,
        max_scheduled_tokens: typing.SupportsInt | typing.SupportsIndex,
        max_cache_tokens: typing.SupportsInt | typing.SupportsIndex,
        block_size: typing.SupportsInt | typing.SupportsIndex,
    ) -> None: ...
    def admit(
        self, lengths: collections.abc.Sequence[typing.SupportsInt | typing.SupportsIndex]
    ) -> tuple[int, int]: ...
    def draft_room(self, running: typing.SupportsInt | typing.SupportsIndex) -> int: ...
    def share(
        self, demands: collections.abc.Sequence[tuple[typing.SupportsInt | typing.SupportsIndex, bool]]
    ) -> list[int]: ...

class Engine:
    """
    The core of `ortgen.Engine`. It knows requests by number.
    """
    def __init__(
        self,
        model: Model,
        max_batch_size: typing.SupportsInt | typing.SupportsIndex,
        max_scheduled_tokens: typing.SupportsInt | typing.SupportsIndex,
        kv_cache_bytes: typing.SupportsInt | typing.SupportsIndex,
        prefix_cache: bool,
    ) -> None: ...
    def begin_turn(
        self,
        request: typing.SupportsInt | typing.SupportsIndex,
        tokens: typing.Any,
        params: GeneratorParams,
        stop_strings: TokenizerStream | None,
        top_logprobs: typing.SupportsInt | typing.SupportsIndex | None,
        prompt_logprobs: bool,
    ) -> int: ...
    def cancel_turn(
        self, request: typing.SupportsInt | typing.SupportsIndex, turn: typing.SupportsInt | typing.SupportsIndex
    ) -> bool: ...
    def close_request(self, request: typing.SupportsInt | typing.SupportsIndex) -> None: ...
    def has_pending_requests(self) -> bool: ...
    def max_request_length(self) -> int: ...
    def offer_draft(self, request: typing.SupportsInt | typing.SupportsIndex, tokens: typing.Any) -> None: ...
    def open_request(self, max_tokens: typing.SupportsInt | typing.SupportsIndex) -> int: ...
    def rewind_to_start_of_turn(
        self, request: typing.SupportsInt | typing.SupportsIndex, turn: typing.SupportsInt | typing.SupportsIndex
    ) -> None: ...
    def run(self, capacity: typing.SupportsInt | typing.SupportsIndex) -> list[dict[str, typing.Any]]: ...
    def set_speculation(self, params: GeneratorParams) -> None: ...
    def speculative_stats(self) -> dict[str, float]: ...
    def stats(self) -> dict[str, int]: ...

def copied_bytes() -> dict[str, int]:
    """
    The bytes that ortgen has moved in this process, by direction.
    """

def instruction_sets() -> list[str]:
    """
    The values of ORTGEN_ISA that this CPU can run, fastest first.
    """

def load_ort(library: os.PathLike | str | bytes) -> str:
    """
    Load ONNX Runtime, unless it is loaded, and return its version.
    """

def position_logits(model: Model, tokens: typing.Any) -> numpy.typing.NDArray[numpy.float32]:
    """
    The core of `ortgen.position_logits`.
    """

def probe_provider(name: str, options: collections.abc.Mapping[str, str]) -> None:
    """
    Raise unless the provider can run a small graph.
    """

def provider_names() -> list[str]:
    """
    The providers built in or registered.
    """

def raw_forward(
    model: Model,
    feeds: collections.abc.Sequence[
        tuple[
            RawSequence,
            collections.abc.Sequence[typing.SupportsInt | typing.SupportsIndex],
            typing.SupportsInt | typing.SupportsIndex,
        ]
    ],
    capture_batch_size: typing.SupportsInt | typing.SupportsIndex = 0,
) -> numpy.typing.NDArray[numpy.float32]:
    """
    Run (sequence, tokens, logit_rows) feeds through the decoder. For tests.
    """

def register_provider_library(name: str, path: os.PathLike | str | bytes) -> None:
    """
    Load a plugin provider.
    """

def score(model: Model, texts: list) -> list[numpy.typing.NDArray[numpy.float32]]:
    """
    The core of `ortgen.score`, for one batch.
    """

def set_log_callback(callback: typing.Any) -> None:
    """
    Send each entry to a function; None for stderr.
    """

def set_log_options(flags: collections.abc.Mapping[str, bool], filename: os.PathLike | str | bytes | None) -> None:
    """
    Set flags, and the file if not None.
    """

def unregister_provider_library(name: str) -> None:
    """
    Unload a plugin provider.
    """

MAX_DRAFT_TOKENS: int = 16
