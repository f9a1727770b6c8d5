"""The files beside the graph: genai_config.json and the tokenizer."""

import json
from pathlib import Path
from typing import Any

from ortgen.config.generation_defaults import GenerationDefaults
from ortgen.config.generation_extras import GENERATION_CONFIG, extras_to_save, find_extras
from ortgen.config.settings import Settings
from ortgen.config.tokenizer_files import MARIAN_PIECES, TOKENIZER_PATTERNS
from ortgen.convert.architecture import Architecture
from ortgen.convert.decoder.attention import PAST_NAMES, PRESENT_NAMES
from ortgen.convert.decoder.recurrent import PAST_STATE, PRESENT_STATE
from ortgen.convert.layers import Attention, DeltaNet, ShortConvolution
from ortgen.runtime.providers import ProviderList
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import GENAI_CONFIG

GRAPH_FILE = "model.onnx"

_VOCABULARY_FILES = ("vocab.json", "merges.txt")  # redundant beside tokenizer.json

# transformers' defaults, which generation_config.json overrides.
_SEARCH_DEFAULTS = {
    "do_sample": False,
    "early_stopping": True,
    "length_penalty": 1.0,
    "min_length": 0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "num_return_sequences": 1,
    "repetition_penalty": 1.0,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
}


def write_json(path: Path, value: object) -> None:
    """Write `value` as indented JSON."""
    path.write_bytes(json.dumps(value, indent=4).encode() + b"\n")


def copy_tokenizer(source: ModelFolder, target: Path) -> None:
    """Copy the tokenizer's files and chat templates, as plain UTF-8."""
    skipped = _VOCABULARY_FILES if source.has("tokenizer.json") else ()
    for name in source.matching(*(pattern for pattern in TOKENIZER_PATTERNS if pattern not in skipped)):
        if name.endswith(".json"):
            source.read_json(name)  # a damaged file is reported here, under the name the user knows
        (target / name).parent.mkdir(exist_ok=True)
        (target / name).write_bytes(
            source.read_bytes(name) if name == MARIAN_PIECES else source.read_text(name).encode()
        )
    # onnxruntime-genai needs a tokenizer class, and GPT-2's files name none. This one means "as tokenizer.json says".
    settings = source.read_json("tokenizer_config.json", optional=True)
    if (target / "tokenizer.json").exists() and not settings.get("tokenizer_class"):
        write_json(target / "tokenizer_config.json", settings | {"tokenizer_class": "PreTrainedTokenizerFast"})


def write_configs(source: ModelFolder, target: Path, model: Architecture, providers: ProviderList) -> dict[str, Any]:
    """Write and return genai_config.json. The settings that onnxruntime-genai would refuse there go beside it."""
    config = Settings.read(source, "config.json")
    defaults = GenerationDefaults(source, config.section("text_config").with_defaults(config.values), source)
    if extras := find_extras(defaults.generation, model.context_length):
        write_json(target / GENERATION_CONFIG, extras_to_save(extras))
    write_json(target / GENAI_CONFIG, written := _genai_config(model, defaults, providers))
    return written


def _genai_config(model: Architecture, defaults: GenerationDefaults, providers: ProviderList) -> dict[str, Any]:
    inputs = ["input_ids", "attention_mask", *(["position_ids"] if model.reads_positions else [])]
    attention = model.attentions[0]  # The graph's inputs give each layer's own sizes.
    decoder: dict[str, Any] = {
        "filename": GRAPH_FILE,
        "head_size": attention.head_size,
        "hidden_size": model.hidden_size,
        "num_attention_heads": attention.heads,
        "num_hidden_layers": len(model.layers),
        "num_key_value_heads": attention.kv_heads,
        "inputs": {name: name for name in inputs}
        | {"past_key_names": PAST_NAMES[0], "past_value_names": PAST_NAMES[1]},
        "outputs": {"logits": "logits", "present_key_names": PRESENT_NAMES[0], "present_value_names": PRESENT_NAMES[1]},
        "session_options": {"provider_options": providers},
    }
    _add_states(decoder, model)
    sizes = {"context_length": model.context_length, "vocab_size": model.vocab_size}
    given = defaults.search(_SEARCH_DEFAULTS)
    # A checkpoint that asks for beams gets transformers' early_stopping, and a caller who does, onnxruntime-genai's.
    search = _SEARCH_DEFAULTS | {"early_stopping": given.get("num_beams", 1) == 1} | given
    return {
        "model": {"type": model.family.genai_type, **sizes, **defaults.token_ids(model.vocab_size), "decoder": decoder},
        "search": {**search, "max_length": model.context_length, "past_present_share_buffer": True},
    }


def _add_states(decoder: dict[str, Any], model: Architecture) -> None:
    """Name the recurrent layers' inputs and outputs, and for LFM2 list the layers, as onnxruntime-genai needs."""
    mixers = [layer.mixer for layer in model.layers]
    recurrent = next((mixer for mixer in mixers if not isinstance(mixer, Attention)), None)
    if recurrent is None:
        return
    for kind in ("conv", "recurrent") if isinstance(recurrent, DeltaNet) else ("conv",):
        decoder["inputs"][f"past_{kind}_names"] = PAST_STATE.format(kind)
        decoder["outputs"][f"present_{kind}_names"] = PRESENT_STATE.format(kind)
    if isinstance(recurrent, ShortConvolution):
        decoder["layer_types"] = ["full_attention" if isinstance(mixer, Attention) else "conv" for mixer in mixers]
        decoder["conv_cache_size"] = recurrent.kernel - 1
