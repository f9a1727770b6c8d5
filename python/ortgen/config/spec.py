"""A model's config as typed values. Nothing after this reads the JSON; the core copies these fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

DECODER, ENCODER, PREFILL = "decoder", "encoder", "prefill"
"""The names of a model's graphs. A prefill graph stands in for the decoder while a sequence has no cache."""
EMBEDDING, VISION = "embedding", "vision"
NO_TOKEN = -1
SequenceBiases = Sequence[tuple[list[int], float]]
"""Each bias applies to the last of its tokens, after the others."""


@dataclass(frozen=True)
class TokenIds:
    """The ids that generation relies on, all below `vocab_size`, which may be more than the tokenizer has."""

    vocab_size: int = 0
    bos: int = 0
    """NO_TOKEN for a tokenizer that has neither one nor a model."""
    pad: int = 0
    eos: tuple[int, ...] = ()
    named: Mapping[str, int] = field(default_factory=dict)
    """Each single id as the config gives it, by a key such as "bot_token_id"."""


@dataclass(frozen=True)
class GenerationRules:
    """What a model asks of every generation, besides search options."""

    biases: SequenceBiases = ()
    first_biases: SequenceBiases = ()
    """For the first generated token only."""
    stop_strings: tuple[str, ...] = ()
    forced_first: int | None = None
    """The first token that is generated."""
    forced_last: int | None = None
    """The last token that a length limit has room for."""
    renormalises: bool = False
    """A beam's log-probabilities sum to 1 again after the bans and penalties."""


@dataclass(frozen=True)
class TensorNames:
    """In the cache's names, %d stands for the layer. An empty name means that there is no such tensor."""

    input_ids: str = "input_ids"
    inputs_embeds: str = ""
    """Taken in place of the ids, by a decoder that has an embedding graph."""
    attention_mask: str = "attention_mask"
    position_ids: str = "position_ids"
    token_type_ids: str = ""
    logits: str = "logits"
    past_key: str = "past_key_values.%d.key"
    past_value: str = "past_key_values.%d.value"
    present_key: str = "present.%d.key"
    present_value: str = "present.%d.value"
    past: str = ""
    """Keys and values in one tensor, like `present`."""
    present: str = ""
    past_conv: str = "past.%d.conv"
    """These four are the states of recurrent layers. The graph shows which layers have them."""
    present_conv: str = "present.%d.conv"
    past_recurrent: str = "past.%d.recurrent"
    present_recurrent: str = "present.%d.recurrent"


@dataclass(frozen=True)
class ConditioningSpec:
    """What a model needs besides tokens."""

    kind: str
    """For messages, such as "audio"."""
    remedy: str
    """How to give it."""
    input: str
    """The graph input that the caller's features go to."""
    links: Sequence[tuple[str, str]] = ()
    """Each tensor that one graph derives from them and another takes, as (output, input)."""
    source_limit: int = 0
    """If not 0, the features are the tokens of a source text, which may have this many. The encoder takes them under
    the decoder's names for tokens and their mask, and `input` is empty."""
    source_mask: str = ""
    """The decoder's input that marks the positions of such a source."""
    start_token: int = 0
    """What the decoder is fed first, after such a source."""


@dataclass(frozen=True)
class VisionSpec:
    """A tower, which is loaded only when an image comes."""

    filename: str
    config_filename: str
    """Says how its images are prepared."""
    inputs: Mapping[str, str]
    """The graph's names, by the usual ones, where they differ."""
    output: str
    bidirectional: bool
    """Whether an image's tokens all see each other."""


@dataclass(frozen=True)
class ProviderSpec:
    name: str
    options: Mapping[str, str]
    hardware: Mapping[str, str]
    """Narrows a plugin's devices."""


@dataclass(frozen=True)
class SessionSpec:
    threads: int
    options: Mapping[str, str]
    providers: Sequence[ProviderSpec] = ()
    """In order of preference. Empty for the CPU."""


@dataclass(frozen=True)
class EngineSpec:
    """Defaults for an `Engine`. A limit is 0 if the config gives none."""

    max_batch_size: int = 0
    max_scheduled_tokens: int = 0
    prefix_caching: bool = True


@dataclass(frozen=True)
class ModelSpec:
    """A size that does not apply, such as `layers` for a graph with no cache, is 0."""

    graphs: Mapping[str, str]
    """By name, each graph's file, in the order in which they run."""
    session: SessionSpec
    names: TensorNames
    tokens: TokenIds
    type: str = ""
    vocab_size: int = 0
    context_length: int = 0
    layers: int = 0
    kv_heads: int = 0
    head_size: int = 0
    hidden_size: int = 0
    states: Sequence[tuple[str, str]] = ()
    """Each recurrent state, as (input, output). This and the next are read from the graph as it loads."""
    recurrent_layers: Sequence[int] = ()
    """Those that have a state in place of a cache."""
    draft_head_input: str = ""
    """The decoder's output that a multi-token prediction head would read. No such head is run."""
    conditioning: ConditioningSpec | None = None
    vision: VisionSpec | None = None
    run_options: Mapping[str, str] = field(default_factory=dict)
    search: Mapping[str, Any] = field(default_factory=dict)
    """Defaults for the search options, which the core checks."""
    speculative: Mapping[str, Any] = field(default_factory=dict)
    """The same for the speculative options."""
    engine: EngineSpec = EngineSpec()
    rules: GenerationRules = GenerationRules()

    @property
    def source(self) -> ConditioningSpec | None:
        """The conditioning of a text-to-text model, whose prompt is the source that its encoder reads."""
        return self.conditioning if self.conditioning and self.conditioning.source_limit else None

    @property
    def graph_files(self) -> list[str]:
        """Those of `graphs`, and the tower's."""
        return [*self.graphs.values(), *([self.vision.filename] if self.vision else [])]
