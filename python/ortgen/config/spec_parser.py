"""From a config in the form of genai_config.json to a ModelSpec. Errors name the key."""

import json
import warnings
from dataclasses import dataclass, replace
from typing import Any

from ortgen._errors import ModelError
from ortgen.config.encoder_decoders import SOURCE_LIMIT, is_text_to_text, is_whisper, other_graphs
from ortgen.config.generation_extras import RULES, parse_rules
from ortgen.config.image_processing import CUTTINGS, Whole
from ortgen.config.spec import (
    DECODER,
    EMBEDDING,
    ENCODER,
    PREFILL,
    VISION,
    ConditioningSpec,
    EngineSpec,
    GenerationRules,
    ModelSpec,
    ProviderSpec,
    SessionSpec,
    TensorNames,
    TokenIds,
    VisionSpec,
)
from ortgen.config.text_to_text import FORCED_KEYS, RENORMALISE
from ortgen.config.vision import EMBEDS, processor_file, vision_graphs

_INT32_MAX = 2**31 - 1
_MAX_LAYER_SIZE = 1 << 16
_MAX_THREADS = 1024
_AUDIO_REMEDY = "use ortgen.Transcriber, or give a Generator set_inputs or params.whisper_input_features"
_SOURCE_REMEDY = "it generates from one, through Pipeline.complete, a Generator or an Engine, and cannot score a text"


@dataclass(frozen=True)
class _Value:
    """A JSON value and its path. A key that is absent reads as null."""

    value: Any
    path: str = ""

    def __getitem__(self, key: str) -> "_Value":
        return self.members().get(key) or _Value(None, f"{self.path}.{key}".lstrip("."))

    def members(self) -> dict[str, "_Value"]:
        self._expect(isinstance(self.value, dict | None), "an object")
        return {key: _Value(value, f"{self.path}.{key}".lstrip(".")) for key, value in (self.value or {}).items()}

    def elements(self) -> list["_Value"]:
        self._expect(isinstance(self.value, list | None), "a list")
        return [_Value(value, f"{self.path}[{index}]") for index, value in enumerate(self.value or [])]

    def integer(self, low: int, high: int = _INT32_MAX, default: int | None = None) -> int:
        value: Any = default if self.value is None else self.value
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        self._expect(is_number and low <= value <= high and value % 1 == 0, f"an integer from {low} to {high}")
        return int(value)

    def one_or_more(self) -> list["_Value"]:
        """Older builders copied a list of EOS ids to where one id belongs."""
        return self.elements() if isinstance(self.value, list | None) else [self]

    def token_id(self) -> int:
        """Negative for none."""
        return self.integer(-_INT32_MAX)

    def text(self, default: str) -> str:
        self._expect(isinstance(self.value, str | None), "a string")
        return default if self.value is None else str(self.value)

    def scalars(self, *but: str) -> dict[str, Any]:
        """An object's members that are not null."""
        members = {key: item for key, item in self.members().items() if item.value is not None and key not in but}
        for item in members.values():
            item._expect(isinstance(item.value, str | int | float), "a string, number or boolean")
        return {key: item.value for key, item in members.items()}

    def options(self, *but: str) -> dict[str, str]:
        """The same as text, which is how ONNX Runtime takes them."""
        return {
            key: value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
            for key, value in self.scalars(*but).items()
        }

    def _expect(self, holds: bool, what: str) -> None:
        if not holds:
            kinds = {type(None): "missing", dict: "an object", list: "an array"}
            found = kinds.get(type(self.value)) or json.dumps(self.value, ensure_ascii=False)
            raise ModelError(f"the config's {self.path} is {found}, but must be {what}")


def parse_spec(config: dict[str, Any], origin: str) -> ModelSpec:
    """Raises ModelError for a value that is missing, of the wrong type or out of range. Warnings name `origin`."""
    try:
        json.dumps(config, allow_nan=False, ensure_ascii=False).encode()
    except (TypeError, ValueError):
        raise ModelError("the config must be a JSON object, with no NaN or infinity in it") from None
    root = _Value(config)
    model, decoder = root["model"], root["model"]["decoder"]
    vocab_size = model["vocab_size"].integer(1)
    tokens = parse_token_ids(config, vocab_size)
    spec = ModelSpec(
        graphs={DECODER: decoder["filename"].text("model.onnx")},
        type=model["type"].text(""),
        vocab_size=vocab_size,
        context_length=model["context_length"].integer(1),
        tokens=tokens,
        layers=decoder["num_hidden_layers"].integer(0, _MAX_LAYER_SIZE, 0),
        kv_heads=decoder["num_key_value_heads"].integer(0, _MAX_LAYER_SIZE, 0),
        head_size=decoder["head_size"].integer(0, _MAX_LAYER_SIZE, 0),
        hidden_size=decoder["hidden_size"].integer(0, default=0),
        names=_tensor_names(decoder["inputs"], decoder["outputs"]),
        draft_head_input=model["mtp"]["main_hidden_states"].text(""),
        session=_session(decoder["session_options"]),
        run_options=decoder["run_options"].options(),
        speculative=root["speculative"].scalars(),
        engine=_engine(root["engine"]),
        search=root["search"].scalars(*RULES),
        rules=_rules(root["search"], tokens),
    )
    _warn_of_lost_eos(model, spec, origin)
    if is_text_to_text(config):
        return _with_text_encoder(spec, root, other_graphs(config))
    if files := vision_graphs(config):
        return _with_vision(spec, model, files, processor_file(config))
    return _with_audio_encoder(spec, model, other_graphs(config)) if is_whisper(config) else spec


def parse_token_ids(config: dict[str, Any], default_vocab_size: int) -> TokenIds:
    """The part of the spec that a tokenizer needs too."""
    model = _Value(config)["model"]
    vocab_size = model["vocab_size"].integer(1, default=default_vocab_size)

    def usable(values: list[_Value]) -> list[int]:
        # Published files hold -1, or an id past the vocabulary, for a token that the model lacks.
        return [token for value in values if 0 <= (token := value.token_id()) < vocab_size]

    eos = usable(_eos_values(model))
    bos, pad = (next(iter(usable(model[key].one_or_more()) + eos), 0) for key in ("bos_token_id", "pad_token_id"))
    ids = {key: item.one_or_more() for key, item in model.members().items() if key.endswith("_token_id")}
    named = {key: items[0].token_id() for key, items in ids.items() if items and items[0].value is not None}
    return TokenIds(vocab_size, bos, pad, tuple(eos), named)


def _eos_values(model: _Value) -> list[_Value]:
    """As in onnxruntime-genai, the pad token ends a text if no other is named."""
    return model["pad_token_id" if model["eos_token_id"].value is None else "eos_token_id"].one_or_more()


def _warn_of_lost_eos(model: _Value, spec: ModelSpec, origin: str) -> None:
    named = [] if model["eos_token_id"].value is None else _eos_values(model)
    if lost := [item.value for item in named if item.token_id() >= spec.vocab_size]:
        rest = f"only {list(spec.tokens.eos)}" if spec.tokens.eos else "only a length limit"
        message = f"ignoring eos_token_id {lost}, outside the vocabulary of {spec.vocab_size}; {rest} can end a text"
        warnings.warn(f"{origin}: {message}", stacklevel=5)


def _engine(engine: _Value) -> EngineSpec:
    batching = engine["dynamic_batching" if engine["dynamic_batching"].members() else "static_batching"]
    return EngineSpec(
        batching["max_batch_size"].integer(0, default=0),
        batching["max_scheduled_tokens"].integer(0, default=0),
        batching["prefix_caching"].value is not False,
    )


def _rules(search: _Value, tokens: TokenIds) -> GenerationRules:
    for key, is_valid in RULES.items():
        if search[key].value is not None and not is_valid(search[key].value):
            raise ModelError(f"the config's search.{key} cannot be {search[key].value!r:.80}")
    return parse_rules(search.value or {}, tokens.vocab_size, tokens.eos)


def _tensor_names(inputs: _Value, outputs: _Value) -> TensorNames:
    given = {name: inputs[name] for name in ("input_ids", "attention_mask", "position_ids")}
    given |= {
        name: inputs[f"{name}_names"] for name in ("past_key", "past_value", "past", "past_conv", "past_recurrent")
    }
    given |= {name: outputs[f"{name}_names"] for name in ("present_key", "present_value", "present")}
    given |= {name: outputs[f"{name}_names"] for name in ("present_conv", "present_recurrent")}
    given["logits"] = outputs["logits"]
    return TensorNames(**{name: value.text(getattr(TensorNames, name)) for name, value in given.items()})


def _session(options: _Value) -> SessionSpec:
    providers = [
        ProviderSpec(name, provider.options("device_filtering_options"), provider["device_filtering_options"].options())
        for entry in options["provider_options"].elements()
        for name, provider in entry.members().items()
    ]
    threads = options["intra_op_num_threads"].integer(1, _MAX_THREADS, 1)
    return SessionSpec(threads, options.options("intra_op_num_threads", "provider_options"), providers)


def _with_vision(spec: ModelSpec, model: _Value, files: dict[str, str], settings: str) -> ModelSpec:
    """`files` has the other graphs, by their sections of the config."""
    if EMBEDDING not in files:
        raise ModelError("the config has model.vision, but no model.embedding")
    names = replace(spec.names, inputs_embeds=model["decoder"]["inputs"][EMBEDS].text(EMBEDS))
    spec = replace(spec, graphs={EMBEDDING: files[EMBEDDING], **spec.graphs}, names=names)
    if VISION not in files:
        return spec
    inputs = {role: name.text(role) for role, name in model[VISION]["inputs"].members().items()}
    output = model[VISION]["outputs"]["image_features"].text("image_features")
    return replace(spec, vision=VisionSpec(files[VISION], settings, inputs, output, CUTTINGS[spec.type] is Whole))


def _with_audio_encoder(spec: ModelSpec, model: _Value, files: dict[str, str]) -> ModelSpec:
    if not files:
        raise ModelError("the config has neither model.encoder nor model.encoder_decoder_init")
    first = next(iter(files))
    features = model[first]["inputs"]["audio_features"].text(
        "audio_features" if first == "encoder" else "encoder_input_ids"
    )
    return _with_encoder(spec, model, files, ConditioningSpec("audio", _AUDIO_REMEDY, features))


def _with_text_encoder(spec: ModelSpec, root: _Value, files: dict[str, str]) -> ModelSpec:
    model, search, last_id = root["model"], root["search"], spec.vocab_size - 1
    limit, start = model["encoder"][SOURCE_LIMIT].integer(1), model["decoder_start_token_id"].integer(0, last_id)
    source = ConditioningSpec("a source text", _SOURCE_REMEDY, "", (), limit, "encoder_attention_mask", start)
    first, last = (None if search[key].value is None else search[key].integer(0, last_id) for key in FORCED_KEYS)
    rules = replace(spec.rules, forced_first=first, forced_last=last, renormalises=search[RENORMALISE].value is True)
    options = search.scalars(*RULES, *FORCED_KEYS, RENORMALISE)
    return _with_encoder(replace(spec, rules=rules, search=options), model, files, source)


def _with_encoder(spec: ModelSpec, model: _Value, files: dict[str, str], conditioning: ConditioningSpec) -> ModelSpec:
    """`files` has the other graphs, by their sections of the config. The first takes the conditioning."""
    shared = model["decoder"]["session_options"].members()
    graphs: dict[str, str] = {}
    for key, filename in files.items():
        graphs.setdefault(ENCODER if key == "encoder" else PREFILL, filename)
        for name, option in model[key]["session_options"].members().items():
            if option.value and (name not in shared or option.value != shared[name].value):
                warnings.warn(f"ignoring {option.path}: the decoder's options serve every graph", stacklevel=5)

    given: dict[str, _Value] = {}
    for section in (model["decoder"], model[next(iter(files))]):
        given |= section["inputs"].members() | section["outputs"].members()

    def name_of(key: str, default: str) -> str:
        return given[key].text(default) if key in given else default

    links = [(name_of("encoder_hidden_states", "encoder_hidden_states"), "encoder_hidden_states")]
    for part in ("key", "value"):
        present, past = (
            name_of(f"cross_{when}_{part}_names", f"{when}_{part}_cross_%d") for when in ("present", "past")
        )
        links.append((present, past))
    return replace(spec, graphs=graphs | dict(spec.graphs), conditioning=replace(conditioning, links=links))
