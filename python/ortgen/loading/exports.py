"""Working out the config of an export that has no genai_config.json."""

import re
from pathlib import Path
from typing import Any

from ortgen._errors import ModelError
from ortgen._files import read_optional_json
from ortgen.loading.graph_file import GraphFacts, Shape, describe, parse
from ortgen.loading.whisper_config import infer_whisper_config

_DEFAULT_CONTEXT_LENGTH = 1024
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "n_ctx", "max_seq_len", "seq_length")
_SEARCH_KEYS = ("do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "no_repeat_ngram_size")
_USUAL_TOKENS = {
    "eos": ("</s>", "<|endoftext|>", "<|end_of_text|>", "<eos>", "<|im_end|>", "<|eot_id|>", "<end_of_turn>", "[EOS]"),
    "bos": ("<s>", "<|begin_of_text|>", "<bos>", "[BOS]"),
    "pad": ("<pad>", "[PAD]"),
}


def infer_config(graph: Path, folder: Path, tokenizer_folder: Path) -> dict[str, Any]:
    """A genai config for `graph`, from what it declares and from the Hugging Face files in the two folders."""
    settings = read_optional_json(folder / "config.json")
    if settings.get("model_type") == "whisper":
        return infer_whisper_config(graph, folder, settings)
    facts = describe(parse(graph), graph)
    if settings.get("is_encoder_decoder") or "encoder_hidden_states" in facts.inputs:
        raise ModelError(f"{graph} belongs to an encoder-decoder model, which Model does not support")
    if isinstance(settings.get("text_config"), dict):
        settings |= settings["text_config"]
    generation = read_optional_json(folder / "generation_config.json")
    tokenizer = read_optional_json(tokenizer_folder / "special_tokens_map.json")
    tokenizer |= read_optional_json(tokenizer_folder / "tokenizer_config.json")
    vocabulary = _vocabulary(tokenizer_folder / "tokenizer.json")

    decoder: dict[str, Any] = _decoder(facts, settings, graph) | {"filename": graph.relative_to(folder).as_posix()}
    model = {
        "type": settings.get("model_type", "decoder"),
        "vocab_size": _vocab_size(facts, decoder["outputs"]["logits"], settings, len(vocabulary), graph),
        "context_length": _context_length(settings, tokenizer),
        "decoder": decoder,
    }
    for role in _USUAL_TOKENS:
        key = f"{role}_token_id"
        ids = _first(generation.get(key), settings.get(key), _tokenizer_ids(role, tokenizer, vocabulary))
        ids = ids if isinstance(ids, list) else [ids]
        model[key] = ids if role == "eos" else next(iter(ids), None)
    search = {key: generation[key] for key in _SEARCH_KEYS if generation.get(key) is not None}
    # transformers' default. With onnxruntime-genai's, which is 0, top_k=0 would turn sampling off.
    return {"model": model, "search": {"top_p": 1.0} | search}


def _decoder(facts: GraphFacts, settings: dict[str, Any], graph: Path) -> dict[str, Any]:
    if "input_ids" not in facts.inputs and len(facts.inputs) != 1:
        raise ModelError(f"{graph} is not a text decoder: none of its inputs ({', '.join(facts.inputs)}) is input_ids")
    inputs = {"input_ids": "input_ids" if "input_ids" in facts.inputs else next(iter(facts.inputs))}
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
    query_heads = _first(settings.get("num_attention_heads"), settings.get("n_head"))
    width = _first(settings.get("hidden_size"), settings.get("n_embd"))
    derived = width // query_heads if isinstance(width, int) and isinstance(query_heads, int) and query_heads else None
    return {
        "inputs": inputs | {f"past_{part}names": name for part, name in pasts.items()},
        "outputs": outputs | {f"present_{part}names": name for part, name in presents.items()},
        "num_hidden_layers": layers,
        "num_key_value_heads": _first(shape[-3], settings.get("num_key_value_heads"), query_heads),
        "head_size": _first(shape[-1], settings.get("head_dim"), derived),
    }


def _cache_patterns(tensors: dict[str, Shape], prefix: str) -> dict[str, str]:
    """Layer 0's names with %d for the 0, under "key_" and "value_", or under "" if one tensor holds both."""
    patterns = {}
    for name in tensors:
        pattern, found = re.subn(r"(?<!\d)0(?!\d)", "%d", name, count=1)
        if found and name.startswith((prefix, "new_past")):
            parts = re.findall("key|value", name.replace("key_values", ""))
            patterns[f"{parts[0]}_" if len(parts) == 1 else ""] = pattern
    return patterns


def _vocab_size(facts: GraphFacts, logits: str, settings: dict[str, Any], tokens: int, graph: Path) -> Any:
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
    return _first(width, settings.get("vocab_size"), tokens or None)


def _context_length(settings: dict[str, Any], tokenizer: dict[str, Any]) -> int:
    candidates = (*(settings.get(key) for key in _CONTEXT_KEYS), tokenizer.get("model_max_length"))
    # A tokenizer with no limit says 1e30.
    return next((n for n in candidates if isinstance(n, int) and 0 < n < 2**31), _DEFAULT_CONTEXT_LENGTH)


def _vocabulary(path: Path) -> dict[str, int]:
    tokenizer = read_optional_json(path)
    try:
        vocab = tokenizer.get("model", {}).get("vocab", {})
        pieces = vocab if isinstance(vocab, dict) else {piece: index for index, (piece, _) in enumerate(vocab)}
        return pieces | {token["content"]: token["id"] for token in tokenizer.get("added_tokens", [])}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ModelError(f"{path} is not a Hugging Face tokenizer: its vocabulary cannot be read") from None


def _tokenizer_ids(role: str, tokenizer: dict[str, Any], vocabulary: dict[str, int]) -> list[int]:
    token = tokenizer.get(f"{role}_token")
    text = token.get("content") if isinstance(token, dict) else token
    names = [text] if isinstance(text, str) and text in vocabulary else _USUAL_TOKENS[role]
    return [vocabulary[name] for name in names if name in vocabulary]


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
