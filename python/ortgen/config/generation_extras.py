"""The keys of transformers' generation_config.json that onnxruntime-genai's search section has no place for."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ortgen.config.settings import Settings
from ortgen.config.spec import GenerationRules, SequenceBiases
from ortgen.sources.folder import ModelFolder

GENERATION_CONFIG = "generation_config.json"
_MARK = "_written_by_ortgen"


def _is_ids(value: Any) -> bool:
    return isinstance(value, list) and all(type(token) is int and 0 <= token < 2**31 for token in value)


def _is_bias(value: Any) -> bool:
    is_pair = isinstance(value, list) and len(value) == 2
    return is_pair and _is_ids(value[0]) and type(value[1]) in (int, float) and abs(value[1]) < 1e30


def _is_stop_string(value: Any) -> bool:
    return isinstance(value, str) and value != "" and value.encode(errors="replace").decode() == value


def _list_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(is_item, value))


# Each with the test of its value.
RULES: Mapping[str, Callable[[Any], bool]] = {
    "bad_words_ids": _list_of(_is_ids),
    "begin_suppress_tokens": _is_ids,
    "sequence_bias": _list_of(_is_bias),
    "stop_strings": lambda value: _is_stop_string(value) or _list_of(_is_stop_string)(value),
    "suppress_tokens": _is_ids,
}
_OPTIONS: Mapping[str, Callable[[Any], bool]] = {
    "max_new_tokens": lambda value: _is_ids([value]),
    "min_new_tokens": lambda value: _is_ids([value]),
    "min_p": lambda value: type(value) in (int, float) and 0 <= value <= 1,
}
# These change transformers' answer, and ortgen does not apply them. Each with a value that changes nothing.
_UNAPPLIED: Mapping[str, object] = {
    **dict.fromkeys(("constraints", "dola_layers", "exponential_decay_length_penalty", "force_words_ids")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "max_time", "top_h", "watermarking_config")),
    **dict.fromkeys(("diversity_penalty", "encoder_no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("penalty_alpha", "token_healing"), 0),
    **dict.fromkeys(("encoder_repetition_penalty", "guidance_scale", "num_beam_groups", "typical_p"), 1),
    "max_length": 20,
}


def find_extras(generation: Settings, context_length: int) -> dict[str, Any]:
    """Those that are set to something that changes the answer."""
    neutral = {**dict.fromkeys(RULES), **dict.fromkeys(_OPTIONS, 0), **_UNAPPLIED}
    extras = {key: generation.get(key) for key in neutral if generation.get(key) not in (None, [], neutral[key])}
    if _is_ids([length := extras.get("max_length", 0)]) and (length >= context_length or "max_new_tokens" in extras):
        extras.pop("max_length", None)
    return extras


def usable_extras(extras: Settings) -> dict[str, Any]:
    """Those that ortgen applies, for a search section. Each of the others gives a warning."""
    usable = {}
    for key, value in extras.values.items():
        is_valid = RULES.get(key) or _OPTIONS.get(key)
        if is_valid and is_valid(value):
            usable[key] = value
        else:
            reason = f"cannot be {value!r:.80}" if is_valid else "transformers would apply"
            warnings.warn(f"{extras.path}: ignoring {key}, which {reason}", stacklevel=2)
    return usable


def extras_to_save(extras: Mapping[str, Any]) -> dict[str, Any]:
    """The generation_config.json of a converted folder."""
    return {**extras, _MARK: True}


def saved_extras(folder: ModelFolder) -> dict[str, Any]:
    """What our converter saved. Beside another builder's genai_config.json the file is not read, as upstream."""
    if not folder.has(GENERATION_CONFIG) or _MARK not in folder.read_text(GENERATION_CONFIG):
        return {}
    saved = Settings.read(folder, GENERATION_CONFIG)
    return usable_extras(Settings({key: value for key, value in saved.values.items() if key != _MARK}, saved.path))


def parse_rules(search: Mapping[str, Any], vocab_size: int, eos_tokens: tuple[int, ...]) -> GenerationRules:
    """From a search section whose RULES hold. A token outside the vocabulary never comes up, so it needs no rule."""

    def listed(key: str) -> Any:
        return search.get(key) or []

    def possible(biases: list[tuple[list[int], float]]) -> SequenceBiases:
        return [(tokens, bias) for tokens, bias in biases if tokens and max(tokens) < vocab_size]

    # transformers lets a text end even if EOS is a bad word.
    banned = [tokens for tokens in listed("bad_words_ids") if not (len(tokens) == 1 and tokens[0] in eos_tokens)]
    banned += [[token] for token in listed("suppress_tokens")]
    stop = listed("stop_strings")
    return GenerationRules(
        biases=possible([*listed("sequence_bias"), *((tokens, -math.inf) for tokens in banned)]),
        first_biases=possible([([token], -math.inf) for token in listed("begin_suppress_tokens")]),
        stop_strings=(stop,) if isinstance(stop, str) else tuple(stop),
    )
