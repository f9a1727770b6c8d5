"""
ortgen's C++ core. Import from ortgen instead.
"""

from __future__ import annotations

import collections.abc
import os
import typing

import numpy
import numpy.typing

@typing.type_check_only
class _Pybind11Type(type): ...

class TunedProgram(metaclass=_Pybind11Type):
    """
    The weights and regions behind a rewritten graph.
    """
    def __init__(self, description: str, read: collections.abc.Callable[[int], typing.Any]) -> None:
        """
        `description` is JSON, and `read` gives the array of each tensor that it refers to by number.
        """
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
    @property
    def instruction_set(self) -> str: ...
    @property
    def paged(self) -> bool:
        """
        Whether attention is ours too, with a paged cache.
        """

class WhisperSource(metaclass=_Pybind11Type):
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
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...

class WhisperNames(metaclass=_Pybind11Type):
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
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...

class WhisperParts(metaclass=_Pybind11Type):
    """
    What a Whisper model has besides the graph that decodes.
    """
    def __init__(
        self, encoder: WhisperSource | None, opener: WhisperSource | None, names: WhisperNames, shares_cross: bool
    ) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...

class WhisperRules(metaclass=_Pybind11Type):
    """
    Suppression and timestamp rules.
    """
    def __init__(
        self,
        end_of_text: typing.SupportsInt,
        first_timestamp: typing.SupportsInt,
        max_initial_timestamp: typing.SupportsInt,
        suppressed: collections.abc.Sequence[typing.SupportsInt],
    ) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...

class PositionLimit(metaclass=_Pybind11Type):
    """
    The positions that a graph has, and why there are no more.
    """
    def __init__(self, positions: typing.SupportsInt, cause: bytes) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...

class GraphTraits(metaclass=_Pybind11Type):
    """
    What the loader found among a graph's nodes.
    """
    def __init__(
        self,
        attends_by_length: bool,
        cache_in_place: bool,
        rotary_switch_length: typing.SupportsInt,
        position_limit: PositionLimit | None,
    ) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...

class Model(metaclass=_Pybind11Type):
    """
    A loaded model.
    """
    @staticmethod
    def _check_config(config: str) -> None: ...
    def __init__(
        self,
        config: str,
        path: os.PathLike[str] | str | bytes,
        graph: bytes,
        external_files: collections.abc.Mapping[str, bytes],
        traits: GraphTraits,
        program: TunedProgram | None,
        whisper: WhisperParts | None,
    ) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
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

class Adapters(metaclass=_Pybind11Type):
    """
    LoRA adapters for one model.
    """
    def __init__(self, model: Model) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
    def _load(self, path: os.PathLike[str] | str | bytes, name: str) -> None: ...
    def unload(self, name: str) -> None:
        """
        Free an adapter. Raises if the name is unknown or a generator has it active.
        """

class Clip(metaclass=_Pybind11Type):
    """
    Audio features `[1, mels, frames]`, encoded at most once.
    """
    def __init__(self, model: Model, features: typing.Annotated[numpy.typing.ArrayLike, numpy.float32]) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...

class RawSequence(metaclass=_Pybind11Type):
    """
    One sequence of a model's decoder. For tests.
    """
    def __init__(self, model: Model) -> None: ...
    def __len__(self) -> int: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
    def fork(self) -> RawSequence: ...
    def truncate(self, length: typing.SupportsInt) -> None: ...

class EncoderContract(metaclass=_Pybind11Type):
    """
    What an encoder's graph declares.
    """
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
    @property
    def fixed_length(self) -> int:
        """
        The tokens in a row, or 0 if that is free.
        """
    @property
    def fixed_rows(self) -> int:
        """
        The batch size, or 0 if it is free.
        """
    @property
    def has_mask(self) -> bool:
        """
        Whether it takes an attention mask.
        """
    @property
    def output(self) -> str:
        """
        The name of the output that is read.
        """
    @property
    def per_token(self) -> bool:
        """
        Whether it has a vector for each token.
        """
    @property
    def width(self) -> int:
        """
        The length of a vector.
        """
    def __init__(self, *args: typing.Never, **kwargs: typing.Never) -> None: ...

class TextEncoder(metaclass=_Pybind11Type):
    """
    A BERT-class graph.
    """
    def __init__(
        self,
        path: bytes,
        graph: bytes,
        threads: typing.SupportsInt,
        options: collections.abc.Mapping[str, str],
        pad_id: typing.SupportsInt,
        first_position: typing.SupportsInt,
    ) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
    def forward(
        self, rows: collections.abc.Sequence[collections.abc.Sequence[typing.SupportsInt]]
    ) -> numpy.typing.NDArray[numpy.float32]:
        """
        The graph's output for one batch, padded on the right.
        """
    @property
    def contract(self) -> EncoderContract:
        """
        What the graph declares.
        """

class TokenizerStream(metaclass=_Pybind11Type):
    """
    Decodes tokens one at a time; see `Tokenizer.create_stream`.
    """
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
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
    def __init__(self, *args: typing.Never, **kwargs: typing.Never) -> None: ...

class Tokenizer(metaclass=_Pybind11Type):
    """
    The core of `ortgen.Tokenizer`.
    """
    def __init__(
        self, vocabulary: typing.Any, vocab_size: typing.SupportsInt, pad_token_id: typing.SupportsInt
    ) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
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

class GeneratorParams(metaclass=_Pybind11Type):
    """
    The core of `ortgen.GeneratorParams`.
    """
    def __init__(self, model: Model) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
    def _config_search_json(self) -> str: ...
    def _search(self) -> list[tuple[str, bool | int | float]]: ...
    def _set_grammar(self, matcher: typing.Any, fast_forward: bool) -> None: ...
    def _set_search(
        self,
        values: collections.abc.Sequence[tuple[str, bool | typing.SupportsInt | typing.SupportsFloat]],
        logit_bias: collections.abc.Sequence[tuple[typing.SupportsInt, typing.SupportsFloat]] | None,
    ) -> None: ...
    def _set_speculative(
        self,
        values: collections.abc.Sequence[tuple[str, bool | typing.SupportsInt | typing.SupportsFloat]],
        draft_model: Model | None,
    ) -> None: ...
    def _set_whisper_rules(self, rules: WhisperRules) -> None: ...
    def _speculative(self) -> list[tuple[str, bool | int | float]]: ...
    @property
    def _capture_batch_size(self) -> int: ...
    @_capture_batch_size.setter
    def _capture_batch_size(self, arg0: typing.SupportsInt) -> None: ...
    @property
    def input_ids(self) -> numpy.typing.NDArray[numpy.int32]:
        """
        The early API's prompt: token ids as `[length]` or `[batch, length]`.
        """
    @input_ids.setter
    def input_ids(self, arg1: typing.Any) -> None: ...

class DeviceArray_float(metaclass=_Pybind11Type):
    """
    A snapshot of a generator's logits or tokens, which outlives it.
    """
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
    def get_array(self) -> numpy.typing.NDArray[numpy.float32]:
        """
        A copy of the values on the host.
        """
    def __init__(self, *args: typing.Never, **kwargs: typing.Never) -> None: ...

class DeviceArray_int32(metaclass=_Pybind11Type):
    """
    A snapshot of a generator's logits or tokens, which outlives it.
    """
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
    def get_array(self) -> numpy.typing.NDArray[numpy.int32]:
        """
        A copy of the values on the host.
        """
    def __init__(self, *args: typing.Never, **kwargs: typing.Never) -> None: ...

class Generator(metaclass=_Pybind11Type):
    """
    The core of `ortgen.Generator`.
    """
    def __init__(self, model: Model, params: GeneratorParams) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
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

class Scheduler(metaclass=_Pybind11Type):
    """
    The Engine's scheduler.
    """
    def __init__(
        self,
        max_batch_size: typing.SupportsInt,
        max_scheduled_tokens: typing.SupportsInt,
        max_cache_tokens: typing.SupportsInt,
        block_size: typing.SupportsInt,
    ) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
    def admit(self, lengths: collections.abc.Sequence[typing.SupportsInt]) -> tuple[int, int]: ...
    def draft_room(self, running: typing.SupportsInt) -> int: ...
    def share(self, demands: collections.abc.Sequence[tuple[typing.SupportsInt, bool]]) -> list[int]: ...

class Engine(metaclass=_Pybind11Type):
    """
    The core of `ortgen.Engine`. It knows requests by number.
    """
    def __init__(
        self,
        model: Model,
        max_batch_size: typing.SupportsInt,
        max_scheduled_tokens: typing.SupportsInt,
        kv_cache_bytes: typing.SupportsInt,
        prefix_cache: bool,
    ) -> None: ...
    def __reduce_ex__(self, arg0: typing.Any) -> typing.Any: ...
    def begin_turn(
        self,
        request: typing.SupportsInt,
        tokens: typing.Any,
        params: GeneratorParams,
        stop_strings: TokenizerStream | None,
        top_logprobs: typing.SupportsInt | None,
        prompt_logprobs: bool,
    ) -> int: ...
    def cancel_turn(self, request: typing.SupportsInt, turn: typing.SupportsInt) -> bool: ...
    def close_request(self, request: typing.SupportsInt) -> None: ...
    def has_pending_requests(self) -> bool: ...
    def max_request_length(self) -> int: ...
    def offer_draft(self, request: typing.SupportsInt, tokens: typing.Any) -> None: ...
    def open_request(self, max_tokens: typing.SupportsInt) -> int: ...
    def rewind_to_start_of_turn(self, request: typing.SupportsInt, turn: typing.SupportsInt) -> None: ...
    def set_speculation(self, params: GeneratorParams) -> None: ...
    def speculative_stats(self) -> dict[str, float]: ...
    def stats(self) -> dict[str, int]: ...
    def step(self) -> None: ...
    def take_events(self, capacity: typing.SupportsInt) -> list[dict[str, typing.Any]]: ...

def copied_bytes() -> dict[str, int]:
    """
    The bytes that ortgen has moved in this process, by direction.
    """

def instruction_sets() -> list[str]:
    """
    The values of ORTGEN_ISA that this CPU can run, fastest first.
    """

def load_ort(library: os.PathLike[str] | str | bytes) -> str:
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
        tuple[RawSequence, collections.abc.Sequence[typing.SupportsInt], typing.SupportsInt]
    ],
    capture_batch_size: typing.SupportsInt = 0,
) -> numpy.typing.NDArray[numpy.float32]:
    """
    Run (sequence, tokens, logit_rows) feeds through the decoder. For tests.
    """

def register_provider_library(name: str, path: os.PathLike[str] | str | bytes) -> None:
    """
    Load a plugin provider.
    """

def score(model: Model, texts: list[typing.Any]) -> list[numpy.typing.NDArray[numpy.float32]]:
    """
    The core of `ortgen.score`, for one batch.
    """

def set_log_callback(callback: typing.Any) -> None:
    """
    Send each entry to a function; None for stderr.
    """

def set_log_options(flags: collections.abc.Mapping[str, bool], filename: os.PathLike[str] | str | bytes | None) -> None:
    """
    Set flags, and the file if not None.
    """

def unregister_provider_library(name: str) -> None:
    """
    Unload a plugin provider.
    """

MAX_DRAFT_TOKENS: int = 16
