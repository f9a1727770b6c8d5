"""The files beside the graph: genai_config.json and the tokenizer."""

import json
from pathlib import Path
from typing import Any

from ortgen._files import TOKENIZER_FILES, read_json, read_optional_json, read_text
from ortgen.convert.architecture import Architecture
from ortgen.convert.attention import PAST_NAMES, PRESENT_NAMES

GRAPH_FILE = "model.onnx"
CONFIG_FILE = "genai_config.json"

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
    path.write_text(json.dumps(value, indent=4) + "\n", encoding="utf-8")


def copy_tokenizer(source: Path, target: Path) -> None:
    """Copy the tokenizer's files and the chat template, as plain UTF-8."""
    skipped = _VOCABULARY_FILES if (source / "tokenizer.json").exists() else ()
    for name in TOKENIZER_FILES:
        if name not in skipped and (source / name).exists():
            if name.endswith(".json"):
                read_json(source / name)  # a damaged file is reported here, under the name the user knows
            (target / name).write_bytes(read_text(source / name).encode())
    # onnxruntime-genai needs a tokenizer class, and GPT-2's files name none. This one means "as tokenizer.json says".
    settings = read_optional_json(target / "tokenizer_config.json")
    if (target / "tokenizer.json").exists() and not settings.get("tokenizer_class"):
        write_json(target / "tokenizer_config.json", settings | {"tokenizer_class": "PreTrainedTokenizerFast"})


def genai_config(source: Path, model: Architecture) -> dict[str, Any]:
    """The contents of genai_config.json."""
    generation = read_optional_json(source / "generation_config.json")
    inputs = ["input_ids", "attention_mask", *(["position_ids"] if model.has("positions") else [])]
    decoder = {
        "filename": GRAPH_FILE,
        "head_size": model.head_size,
        "hidden_size": model.hidden_size,
        "num_attention_heads": model.heads,
        "num_hidden_layers": len(model.layers),
        "num_key_value_heads": model.kv_heads,
        "inputs": {name: name for name in inputs}
        | {"past_key_names": PAST_NAMES[0], "past_value_names": PAST_NAMES[1]},
        "outputs": {"logits": "logits", "present_key_names": PRESENT_NAMES[0], "present_value_names": PRESENT_NAMES[1]},
        "session_options": {"provider_options": []},
    }
    sizes = {"context_length": model.context_length, "vocab_size": model.vocab_size}
    return {
        "model": {
            "type": model.family.genai_type,
            **sizes,
            **_token_ids(source, model, generation),
            "decoder": decoder,
        },
        "search": {**_search(generation), "max_length": model.context_length, "past_present_share_buffer": True},
    }


def _search(generation: dict[str, Any]) -> dict[str, Any]:
    search = dict(_SEARCH_DEFAULTS)
    for key, default in _SEARCH_DEFAULTS.items():
        value = generation.get(key)
        if type(value) is type(default) or (type(value) is int and type(default) is float):
            search[key] = value
    return search


def _token_ids(source: Path, model: Architecture, generation: dict[str, Any]) -> dict[str, Any]:
    def find(kind: str) -> list[int]:
        key = f"{kind}_token_id"
        for value in (generation.get(key), model.config.get(key)):
            listed = value if isinstance(value, list) else [value]
            # Configs carry ids such as -1 for "none".
            if ids := [token for token in listed if type(token) is int and 0 <= token < model.vocab_size]:
                return ids
        return [token for token in _tokenizer_ids(source, f"{kind}_token") if token < model.vocab_size]

    bos, eos, pad = find("bos"), find("eos"), find("pad")
    ids = {"bos_token_id": bos[:1], "eos_token_id": eos, "pad_token_id": (pad or eos)[:1]}
    return {key: found[0] if len(found) == 1 else found for key, found in ids.items() if found}


def _tokenizer_ids(source: Path, key: str) -> list[int]:
    token = read_optional_json(source / "tokenizer_config.json").get(key)
    text = token.get("content") if isinstance(token, dict) else token
    added = read_optional_json(source / "tokenizer.json").get("added_tokens", []) if text else []
    return [entry["id"] for entry in added if entry.get("content") == text][:1]
