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

class LowRankAdapter(metaclass=_Pybind11Type):
    """
    A LoRA adapter's weights, packed for the kernels.
    """
    def __init__(self) -> None: ...
    def add(
        self,
        product: str,
        column: typing.SupportsInt,
        down: typing.Annotated[numpy.typing.ArrayLike, numpy.float32],
        up: typing.Annotated[numpy.typing.ArrayLike, numpy.float32],
        narrow: bool,
    ) -> None: ...

class TunedProgram(metaclass=_Pybind11Type):
    """
    The weights and regions behind a rewritten graph.
    """
    def __init__(
        self, description: str, read: collections.abc.Callable[[int], typing.Any], threads: typing.SupportsInt
    ) -> None:
        """
        `description` is JSON, and `read` gives the array of each tensor that it refers to by number.
        """
    def set_default_adapter(self, adapter: LowRankAdapter) -> None: ...
    @property
    def instruction_set(self) -> str: ...
    @property
    def paged(self) -> bool:
        """
        Whether attention is ours too, with a paged cache.
        """

class ForkGuard(metaclass=_Pybind11Type):
    """
    Entering it raises in a process that was forked while it was entered.
    """
    def __enter__(self) -> None: ...
    def __exit__(self, arg0: typing.Any, arg1: typing.Any, arg2: typing.Any) -> None: ...
    def __init__(self) -> None: ...

class Model(metaclass=_Pybind11Type):
    """
    The sessions and the decoder of a `ModelSpec` and its `PreparedGraph`s.
    """
    def __init__(self, spec: typing.Any, graphs: collections.abc.Mapping[str, typing.Any]) -> None: ...
    def operators_left_to_cpu(self) -> set[str]: ...
    @property
    def device_type(self) -> str: ...
    @property
    def pass_tokens(self) -> int: ...

class Conditioning(metaclass=_Pybind11Type):
    """
    An encoder's input, or an adapter.
    """
    @staticmethod
    def of_adapter(model: Model, adapter: LowRankAdapter) -> Conditioning: ...
    def __init__(self, model: Model, features: typing.Any) -> None: ...

class Adapters(metaclass=_Pybind11Type):
    """
    The core of `ortgen.Adapters`.
    """
    def __init__(self, model: Model) -> None: ...
    def add(self, adapter: Conditioning, name: str) -> None: ...
    def load(self, path: os.PathLike[str] | str | bytes, name: str) -> None: ...
    def unload(self, name: str) -> None: ...

class Embeddings(metaclass=_Pybind11Type):
    """
    An image's features, [tokens, width].
    """
    def __init__(
        self,
        values: typing.Annotated[numpy.typing.ArrayLike, numpy.float32],
        grid_width: typing.SupportsInt,
        bidirectional: bool,
    ) -> None: ...
    @property
    def bytes(self) -> int: ...

class Span(metaclass=_Pybind11Type):
    """
    Embeddings that stand in for the tokens from `start` on.
    """
    def __init__(self, start: typing.SupportsInt, embeddings: Embeddings) -> None: ...

class EncoderShape(metaclass=_Pybind11Type):
    """
    What an encoder's graph declares.
    """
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
    def __init__(self, model: Model, first_position: typing.SupportsInt) -> None: ...
    def forward(
        self,
        rows: collections.abc.Sequence[collections.abc.Sequence[typing.SupportsInt]],
        types: collections.abc.Sequence[collections.abc.Sequence[typing.SupportsInt]],
    ) -> numpy.typing.NDArray[numpy.float32]:
        """
        The graph's output for one batch, padded on the right. `types` has any rows' token types.
        """
    @property
    def shape(self) -> EncoderShape:
        """
        What the graph declares.
        """

@typing.final
class TokenizerStream(metaclass=_Pybind11Type):
    """
    Decodes tokens one at a time; see `Tokenizer.create_stream`.
    """
    def __reduce__(self) -> typing.Any: ...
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

class StopStrings(metaclass=_Pybind11Type):
    """
    Cuts text that arrives in pieces at the first stop string.
    """
    def __init__(self, strings: collections.abc.Sequence[str]) -> None: ...
    def flush(self) -> str: ...
    def match(self) -> int | None: ...
    def push(self, piece: str) -> str: ...
    def push_hidden(self, spelling: str) -> str: ...

class Tokenizer(metaclass=_Pybind11Type):
    """
    The core of `ortgen.Tokenizer`.
    """
    def __init__(
        self, vocabulary: typing.Any, vocab_size: typing.SupportsInt, pad_token_id: typing.SupportsInt
    ) -> None: ...
    def create_stream(self, stop: collections.abc.Sequence[str], context: typing.Any) -> TokenizerStream: ...
    def decode(self, tokens: typing.Any) -> str:
        """
        The text of one row of token ids.
        """
    def decode_batch(self, tokens: typing.Any) -> list[str]:
        """
        The text of each row of token ids.
        """
    def encode(self, text: str) -> numpy.typing.NDArray[numpy.int32]: ...
    def encode_batch(self, texts: collections.abc.Sequence[str]) -> numpy.typing.NDArray[numpy.int32]: ...
    def set_options(self, add_special_tokens: bool | None = None, skip_special_tokens: bool | None = None) -> None: ...
    @property
    def pad_token_id(self) -> int:
        """
        The id that pads the rows of a batch.
        """

class LogitsProcessor(metaclass=_Pybind11Type):
    """
    A rule that changes each step's logits.
    """
    def __init__(self, *args: typing.Never, **kwargs: typing.Never) -> None: ...

class SuppressTokens(LogitsProcessor):
    """
    Bans some tokens for good.
    """
    def __init__(self, tokens: collections.abc.Sequence[typing.SupportsInt]) -> None: ...

class SequenceBias(LogitsProcessor):
    """
    Biases the last token of some sequences.
    """
    def __init__(
        self,
        biases: collections.abc.Sequence[tuple[collections.abc.Sequence[typing.SupportsInt], typing.SupportsFloat]],
        first_only: bool,
    ) -> None: ...

class WhisperTimestamps(LogitsProcessor):
    """
    The grammar of Whisper's timestamps.
    """
    def __init__(
        self,
        end_of_text: typing.SupportsInt,
        first_timestamp: typing.SupportsInt,
        max_initial_timestamp: typing.SupportsInt,
        finish_before: typing.SupportsInt = 0,
    ) -> None: ...

class GeneratorParams(metaclass=_Pybind11Type):
    """
    The core of `ortgen.GeneratorParams`.
    """

    max_length_yields: bool
    def __init__(self, model: Model) -> None: ...
    def add_processor(self, processor: LogitsProcessor) -> None: ...
    def check(self) -> None: ...
    def copy(self) -> GeneratorParams: ...
    def read_sources(self, tokens: typing.Any) -> list[Conditioning]:
        """
        A conditioning for each row of a text-to-text model's prompt.
        """
    def search(self) -> list[tuple[str, bool | int | float]]: ...
    def set_grammar(self, matcher: typing.Any, fast_forward: bool) -> None: ...
    def set_rules(
        self, forced_first: typing.SupportsInt | None, forced_last: typing.SupportsInt | None, renormalises: bool
    ) -> None: ...
    def set_search(
        self,
        values: collections.abc.Sequence[tuple[str, bool | typing.SupportsInt | typing.SupportsFloat]],
        logit_bias: collections.abc.Sequence[tuple[typing.SupportsInt, typing.SupportsFloat]] | None,
    ) -> None: ...
    def set_speculative(
        self,
        values: collections.abc.Sequence[tuple[str, bool | typing.SupportsInt | typing.SupportsFloat]],
        draft_model: Model | None,
    ) -> None: ...
    def speculative(self) -> list[tuple[str, bool | int | float]]: ...
    @property
    def capture_batch_size(self) -> int: ...
    @capture_batch_size.setter
    def capture_batch_size(self, arg0: typing.SupportsInt) -> None: ...
    @property
    def input_ids(self) -> numpy.typing.NDArray[numpy.int32]:
        """
        The early API's prompt: token ids as `[length]` or `[batch, length]`.
        """
    @input_ids.setter
    def input_ids(self, arg1: typing.Any) -> None: ...

@typing.final
class DeviceArray_float(metaclass=_Pybind11Type):
    """
    A snapshot of a generator's logits or tokens, which outlives it.
    """
    def __reduce__(self) -> typing.Any: ...
    def get_array(self) -> numpy.typing.NDArray[numpy.float32]:
        """
        A copy of the values on the host.
        """
    def __init__(self, *args: typing.Never, **kwargs: typing.Never) -> None: ...

@typing.final
class DeviceArray_int32(metaclass=_Pybind11Type):
    """
    A snapshot of a generator's logits or tokens, which outlives it.
    """
    def __reduce__(self) -> typing.Any: ...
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
    def append_tokens(self, tokens: typing.Any, spans: collections.abc.Sequence[Span] = []) -> None: ...
    def compute_logits(self) -> None: ...
    def device_logits(self) -> DeviceArray_float: ...
    def device_tokens(self) -> DeviceArray_int32: ...
    def generate_next_token(self) -> None: ...
    def get_input(self, name: str) -> numpy.ndarray: ...
    def get_logits(self) -> numpy.typing.NDArray[numpy.float32]: ...
    def get_next_tokens(self) -> numpy.typing.NDArray[numpy.int32]: ...
    def get_output(self, name: str) -> numpy.ndarray: ...
    def get_sequence(self, index: typing.Any) -> numpy.typing.NDArray[numpy.int32]: ...
    def is_done(self) -> bool: ...
    def rewind_to(self, new_length: typing.Any) -> None: ...
    def sequence_count(self) -> int: ...
    def set_active_adapter(self, adapters: Adapters, name: str) -> None: ...
    def set_conditionings(self, conditionings: collections.abc.Sequence[Conditioning]) -> None: ...
    def set_logits(self, logits: typing.Any) -> None: ...
    def set_model_input(self, name: str, value: typing.Any) -> None: ...
    def set_runtime_option(self, key: str, value: str) -> None: ...
    def snapshot_state(self) -> None: ...
    def speculative_stats(self) -> dict[str, float]: ...
    def token_count(self) -> int: ...

class EngineEvent(metaclass=_Pybind11Type):
    """
    A token, the end of a turn, or both. `ortgen.EngineEvent` describes it.
    """
    @property
    def error(self) -> bytes: ...
    @property
    def exception(self) -> typing.Any: ...
    @property
    def finish_reason(self) -> int: ...
    @property
    def logprobs(self) -> typing.Any: ...
    @property
    def prompt_logprobs(self) -> typing.Any: ...
    @property
    def request(self) -> int: ...
    @property
    def stop_index(self) -> int | None: ...
    @property
    def token(self) -> int | None: ...
    @property
    def turn_id(self) -> int: ...
    @property
    def usage(self) -> tuple[int, int, int]: ...
    def __init__(self, *args: typing.Never, **kwargs: typing.Never) -> None: ...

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
        pass_budget: typing.SupportsInt,
        positions_per_unit: typing.SupportsInt,
        prefix_cache: bool,
    ) -> None: ...
    def begin_turn(
        self,
        request: typing.SupportsInt,
        tokens: typing.Any,
        params: GeneratorParams,
        stop_strings: TokenizerStream | None,
        top_logprobs: typing.SupportsInt | None,
        prompt_logprobs: bool,
        group: typing.SupportsInt = 0,
    ) -> int: ...
    def cancel_turn(self, request: typing.SupportsInt, turn: typing.SupportsInt) -> bool: ...
    def close_request(self, request: typing.SupportsInt) -> None: ...
    def has_pending_requests(self) -> bool: ...
    def max_batch_size(self) -> int: ...
    def max_request_length(self) -> int: ...
    def offer_draft(self, request: typing.SupportsInt, tokens: typing.Any) -> None: ...
    def open_request(self, max_tokens: typing.SupportsInt, conditioning: Conditioning | None) -> int: ...
    def rewind_to_start_of_turn(self, request: typing.SupportsInt, turn: typing.SupportsInt) -> None: ...
    def set_speculation(self, params: GeneratorParams) -> None: ...
    def shrink_prefix_cache(self, bytes: typing.SupportsInt) -> None: ...
    def speculative_stats(self) -> dict[str, float]: ...
    def stats(self) -> dict[str, int]: ...
    def step(self) -> None: ...
    def take_events(self, capacity: typing.SupportsInt) -> list[EngineEvent]: ...

def cross_attention_weights(
    model: Model,
    tokens: typing.Any,
    conditioning: Conditioning,
    heads: collections.abc.Sequence[tuple[typing.SupportsInt, typing.SupportsInt]],
    positions: typing.SupportsInt,
) -> numpy.typing.NDArray[numpy.float32]:
    """
    [heads, tokens, positions], for pairs of a layer and a head. Needs the tuned path.
    """

def instruction_sets() -> list[str]:
    """
    The values of ORTGEN_ISA that this CPU can run, fastest first.
    """

def load_ort(library: os.PathLike[str] | str | bytes) -> str:
    """
    Load ONNX Runtime, unless it is loaded, and return its version.
    """

def position_logits(
    model: Model, tokens: typing.Any, conditioning: Conditioning | None = None
) -> numpy.typing.NDArray[numpy.float32]:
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

def register_provider_library(name: str, path: os.PathLike[str] | str | bytes) -> None:
    """
    Load a plugin provider.
    """

def run_tower(
    model: Model, tensors: collections.abc.Mapping[str, typing.Any], output: str
) -> numpy.typing.NDArray[numpy.float32]:
    """
    One run of a vision graph.
    """

def score(
    model: Model, texts: list[typing.Any], conditioning: Conditioning | None = None
) -> list[numpy.typing.NDArray[numpy.float32]]:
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

def with_spans(
    model: Model, spans: collections.abc.Sequence[Span], adapter: Conditioning | None = None
) -> Conditioning:
    """
    The conditioning of a prompt that has images.
    """

MAX_DRAFT_TOKENS: int = 16
