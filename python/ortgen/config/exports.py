"""Working out the config of an export that has no genai_config.json."""

import re
from pathlib import Path
from typing import Any

from ortgen._errors import ModelError
from ortgen.config.generation_defaults import GenerationDefaults
from ortgen.config.generation_extras import find_extras, usable_extras
from ortgen.config.settings import Settings
from ortgen.config.text_to_text import infer_text_to_text_config, reads_text
from ortgen.config.vision import EMBEDS, infer_vision_sections
from ortgen.config.whisper import infer_whisper_config
from ortgen.graph.facts import GraphFacts, Shape
from ortgen.graph.graph_file import read_graph
from ortgen.sources.folder import ModelFolder

_DEFAULT_CONTEXT_LENGTH = 1024
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")
_HEADS_KEYS = ("num_attention_heads", "n_head")
_SEARCH_KEYS = (
    *("do_sample", "temperature", "top_k", "top_p", "repetition_penalty", "no_repeat_ngram_size", "min_length"),
    *("length_penalty", "early_stopping"),
)
_BEAM_KEYS = ("num_beams", "num_return_sequences")  # They change the shape of a result, so they are the caller's.


def infer_config(folder: ModelFolder, filename: str, tokenizer_folder: ModelFolder) -> dict[str, Any]:
    """A genai config for a graph, from what it declares and from the Hugging Face files in the two folders."""
    settings = Settings.read(folder, "config.json", optional=True)
    if settings.get("model_type") == "whisper":
        return infer_whisper_config(folder, filename, settings, tokenizer_folder)
    if reads_text(settings):
        return infer_text_to_text_config(folder, filename, settings, tokenizer_folder)
    facts = read_graph(folder, filename).facts
    graph = folder.path / filename
    if settings.get("is_encoder_decoder") or "encoder_hidden_states" in facts.inputs:
        found = f"has the model_type {settings.get('model_type')!r:.80}" if settings.values else "is missing"
        raise ModelError(
            f"{graph} belongs to an encoder-decoder model: of those Model runs only Whisper, T5, BART and Marian, "
            f"and config.json {found}"
        )
    model_type = settings.word("model_type", "decoder")
    vision = infer_vision_sections(folder, filename, model_type) if EMBEDS in facts.inputs else {}
    settings = settings.section("text_config").with_defaults(settings.values)
    defaults = GenerationDefaults(folder, settings, tokenizer_folder)

    decoder: dict[str, Any] = _decoder(facts, settings, graph) | {"filename": filename}
    vocab_size = _vocab_size(facts, decoder["outputs"]["logits"], settings, len(defaults.vocabulary), graph)
    context_length = _context_length(settings, tokenizer_folder)
    model = {
        "type": settings.word("model_type", "decoder"),
        "vocab_size": vocab_size,
        "context_length": context_length,
        "eos_token_id": [],  # If it were absent, the pad token would end a sequence.
        **defaults.token_ids(vocab_size),
        "decoder": decoder,
        **vision,
    }
    extras = find_extras(defaults.generation, context_length)
    extras |= {key: value for key, value in defaults.search(_BEAM_KEYS).items() if value != 1}
    search = defaults.search(_SEARCH_KEYS) | usable_extras(Settings(extras, defaults.generation.path))
    # transformers' default. With onnxruntime-genai's, which is 0, top_k=0 would turn sampling off.
    return {"model": model, "search": {"top_p": 1.0} | search}


def _decoder(facts: GraphFacts, settings: Settings, graph: Path) -> dict[str, Any]:
    names_tokens = not facts.inputs.keys().isdisjoint(["input_ids", EMBEDS])
    if not names_tokens and len(facts.inputs) != 1:
        raise ModelError(f"{graph} is not a text decoder: none of its inputs ({', '.join(facts.inputs)}) is input_ids")
    inputs = {"input_ids": "input_ids" if names_tokens else next(iter(facts.inputs))}
    names_logits = "logits" in facts.outputs or "token_logprobs" in facts.outputs
    outputs = {"logits": "logits" if names_logits else next(iter(facts.outputs))}
    pasts, presents = _cache_patterns(facts.inputs, "past"), _cache_patterns(facts.outputs, "present")
    if not pasts:
        return {"inputs": inputs, "outputs": outputs}
    if pasts.keys() != presents.keys():
        raise ModelError(f"{graph} takes the cache {', '.join(pasts.values())}, but has no outputs to match")

    pattern = next(iter(pasts.values()))
    layers = next(n for n in range(len(facts.inputs) + 1) if pattern.replace("%d", str(n)) not in facts.inputs)
    shape = facts.inputs[pattern.replace("%d", "0")]
    if len(shape) < 4:
        raise ModelError(
            f"{graph} has a cache of rank {len(shape)}, as old Bloom and BigCode exports do: export it again"
        )
    return {
        "inputs": inputs | {f"past_{part}names": name for part, name in pasts.items()},
        "outputs": outputs | {f"present_{part}names": name for part, name in presents.items()},
        "num_hidden_layers": layers,
        "num_key_value_heads": shape[-3] or _count(settings, "num_key_value_heads", *_HEADS_KEYS),
        "head_size": shape[-1] or _head_size(settings),
    }


def _head_size(settings: Settings) -> int | None:
    width, heads = _count(settings, "hidden_size", "n_embd"), _count(settings, *_HEADS_KEYS)
    return _count(settings, "head_dim") or (width // heads if width and heads else None)


def _cache_patterns(tensors: dict[str, Shape], prefix: str) -> dict[str, str]:
    """Layer 0's names with %d for the 0, under "key_" and "value_", or under "" if one tensor holds both."""
    patterns = {}
    for name in tensors:
        pattern, found = re.subn(r"(?<!\d)0(?!\d)", "%d", name, count=1)
        if found and name.startswith((prefix, "new_past")):
            parts = re.findall("key|value", name.replace("key_values", ""))
            patterns[f"{parts[0]}_" if len(parts) == 1 else ""] = pattern
    return patterns


def _vocab_size(facts: GraphFacts, logits: str, settings: Settings, tokens: int, graph: Path) -> int | None:
    shape = facts.outputs.get(logits, ())
    width = shape[-1] if shape else None
    hidden_sizes = {(cache[-3] or 0) * (cache[-1] or 0) for cache in facts.outputs.values() if len(cache) > 3}
    # A model may have a few tokens fewer than its tokenizer, but not half.
    too_narrow = width is not None and (
        width < tokens / 2 or (logits != "logits" and not tokens and width in hidden_sizes)
    )
    if too_narrow or "hidden_state" in logits:
        raise ModelError(
            f"{graph} has no language-model head: its output {logits!r} is {width or 'of unknown width'} wide, not one "
            "logit for each token. Use the variant with the head, such as gpt2-lm-head-10.onnx for gpt2-10.onnx. "
            "An embedding model is for ortgen.Encoder, `ortgen embed` or `ortgen serve --embedding-model`"
        )
    return width or _count(settings, "vocab_size") or tokens or None


def _context_length(settings: Settings, tokenizer_folder: ModelFolder) -> int:
    tokenizer = Settings.read(tokenizer_folder, "tokenizer_config.json", optional=True)
    own = next(filter(None, map(settings.limit, _CONTEXT_KEYS)), None)
    return own or tokenizer.limit("model_max_length") or _DEFAULT_CONTEXT_LENGTH


def _count(settings: Settings, *keys: str) -> int | None:
    """The first of these that the config has."""
    return next((settings.count(key) for key in keys if settings.get(key) is not None), None)
