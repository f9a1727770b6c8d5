"""Reading genai_config.json, which may come from a stranger or from a newer onnxruntime-genai."""

import warnings
from pathlib import Path
from typing import Any

from ortgen._errors import ModelError
from ortgen.config.encoder_decoders import ENCODER_DECODER_KEYS, is_encoder_decoder, other_graphs
from ortgen.config.generation_extras import saved_extras
from ortgen.config.image_processing import CUTTINGS
from ortgen.config.vision import VISION_KEYS, takes_images
from ortgen.sources.files import is_file_name
from ortgen.sources.folder import ModelFolder
from ortgen.sources.layouts import GENAI_CONFIG

_CACHE_NAMES = {"past_key_names", "past_value_names", "past_names", "past_conv_names", "past_recurrent_names"}
# The compiler finds these by where they lead, and replaces them.
_PAGING_NAMES = {
    *("block_table", "block_table_windowed", "cumulative_sequence_lengths", "past_sequence_lengths"),
    *("attention_metadata", "logits_indices"),
}
_KNOWN_KEYS = {
    "": {"model", "search", "engine", "speculative"},
    "model": {
        *("type", "vocab_size", "context_length", "decoder"),
        *("bos_token_id", "eos_token_id", "pad_token_id", "sep_token_id", "decoder_start_token_id"),
        *("image_token_id", "video_token_id", "vision_start_token_id"),  # The builder keeps these for a text model.
        *("bot_token_id", "eot_token_id", "bor_token_id", "eor_token_id"),
        "mtp",  # A head that drafts tokens. The builder adds one to every Qwen3.5, and the decoder runs without it.
    },
    "model.decoder": {
        *("filename", "session_options", "run_options", "inputs", "outputs"),
        *("hidden_size", "num_attention_heads", "num_key_value_heads", "num_hidden_layers", "head_size"),
        *("sliding_window", "state_groups", "layer_types", "conv_cache_size", "shared_initializers"),
    },
    "model.decoder.inputs": {"input_ids", "attention_mask", "position_ids", *_CACHE_NAMES, *_PAGING_NAMES},
    "model.decoder.outputs": {"logits", "hidden_states", *(name.replace("past", "present") for name in _CACHE_NAMES)},
}

# Ignoring one of these would give wrong tokens, or none.
_UNSUPPORTED_KEYS = {
    "model": {
        "encoder": "an encoder-decoder model",
        "encoder_decoder_init": "an encoder-decoder model",
        **dict.fromkeys(("embedding", "vision"), f"a multimodal model of a type other than {', '.join(CUTTINGS)}"),
        "speech": "a multimodal model that hears",
    },
    "model.decoder": {"pipeline": "a decoder split into several graphs"},
    "model.decoder.inputs": {"past_key_scale_names": "a quantised cache"},
}

# Other options can name a file to write, a library to load or an address in memory, so only the caller may set them.
_HARMLESS_SESSION_OPTIONS = {
    *("intra_op_num_threads", "inter_op_num_threads", "enable_cpu_mem_arena", "enable_mem_pattern", "provider_options"),
    *("log_id", "log_severity_level", "log_verbosity_level", "graph_optimization_level"),
    *("session.intra_op.allow_spinning", "session.inter_op.allow_spinning", "session.force_spinning_stop"),
    *("session.disable_prepacking", "session.set_denormal_as_zero", "session.use_device_allocator_for_initializers"),
    *("session.disable_cpu_ep_fallback", "session.disable_quant_qdq", "session.enable_quant_qdq_cleanup"),
    *("session.qdq_matmulnbits_accuracy_level", "optimization.disable_specified_optimizers"),
    *("session.use_env_allocators", "ep.cuda.fpa_intb_gemm"),
}
_FORMER_SESSION_FLAGS = {
    "disable_cpu_ep_fallback",
    "disable_quant_qdq",
    "enable_quant_qdq_cleanup",
    "use_env_allocators",
}
_HARMLESS_PROVIDER_OPTIONS = {
    *("device_id", "device_type", "device_filtering_options", "performance_preference", "htp_performance_mode"),
    *("enable_cuda_graph", "enable_graph_capture", "enable_skip_layer_norm_strict_mode", "use_tf32", "sdpa_kernel"),
    *("arena_extend_strategy", "gpu_mem_limit", "cudnn_conv_algo_search"),
    *("enableGraphCapture", "enableInt64", "validationMode", "forceCpuNodeNames", "multiRotaryCacheConcatOffset"),
    "multi_rotary_cache_concat_offset",
}
_HARMLESS_RUN_OPTIONS = {"memory.enable_memory_arena_shrinkage"}


def read_genai_config(folder: ModelFolder) -> dict[str, Any]:
    """The config in a model's folder, less the options that a folder may not set."""
    config, path = folder.read_json(GENAI_CONFIG), folder.path / GENAI_CONFIG
    check_config(config, str(path))
    session = section(config, "model.decoder.session_options", str(path))
    _drop_repeated_providers(config, str(path))
    _keep_only(session, _HARMLESS_SESSION_OPTIONS, path)
    _keep_only(section(config, "model.decoder.run_options", str(path)), _HARMLESS_RUN_OPTIONS, path)
    for entry in provider_options(config, str(path)):
        for options in entry.values():
            _keep_only(options, _HARMLESS_PROVIDER_OPTIONS, path)
    if extras := saved_extras(folder):
        config["search"] = extras | section(config, "search", str(path))
    return config


def check_config(config: dict[str, Any], origin: str) -> None:
    """Raise ModelError for what ortgen cannot run. Warn of, and remove, keys that it does not know."""
    own_keys = ENCODER_DECODER_KEYS if is_encoder_decoder(config) else VISION_KEYS if takes_images(config) else {}
    for path, known in _KNOWN_KEYS.items():
        values = section(config, path, origin)
        for key in sorted(values.keys() - known - own_keys.get(path, set())):
            name, value = f"{path}.{key}".lstrip("."), values.pop(key)
            if value and (feature := _UNSUPPORTED_KEYS.get(path, {}).get(key)):
                raise ModelError(f"{origin} has {name}, which describes {feature}: Model does not support that")
            warnings.warn(f"{origin}: ignoring the unknown key {name!r}", stacklevel=2)
    _check_sliding_window(config, origin)
    _update_session_options(config, origin)
    filename = section(config, "model.decoder", origin).setdefault("filename", "model.onnx")
    if not is_file_name(filename):
        raise ModelError(f"{origin}: model.decoder.filename must be a file name, not {filename!r}")
    provider_options(config, origin)


def section(config: dict[str, Any], path: str, origin: str = "the config") -> dict[str, Any]:
    """The object at a dotted path, made if it is absent."""
    for key in filter(None, path.split(".")):
        if config.get(key) is None:
            config[key] = {}
        if not isinstance(config[key], dict):
            raise ModelError(f"{origin}: {key} must be an object, not {config[key]!r}")
        config = config[key]
    return config


def provider_options(config: dict[str, Any], origin: str = "the config") -> list[dict[str, dict[str, Any]]]:
    """The config's list of providers, to read or edit."""
    session = section(config, "model.decoder.session_options", origin)
    if session.get("provider_options") is None:
        session["provider_options"] = []
    entries = session["provider_options"]
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and all(isinstance(options, dict) for options in entry.values()) for entry in entries
    ):
        raise ModelError(f'{origin}: provider_options must be a list like [{{"cuda": {{}}}}], not {entries!r}')
    return entries


def merge(base: dict[str, Any], overlay: dict[str, Any]) -> dict[str, Any]:
    """A new config: `base` with the values of `overlay`. Objects are merged, and anything else is replaced."""
    merged = dict(base)
    for key, value in overlay.items():
        both_objects = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both_objects else value
    return merged


def _check_sliding_window(config: dict[str, Any], origin: str) -> None:
    """Unless something slides, the entry only sizes caches. The window itself is in the graph."""
    if section(config, "model.decoder", origin).get("sliding_window"):
        window = section(config, "model.decoder.sliding_window", origin)
        if window.get("slide_inputs", True) or window.get("slide_key_value_cache", True):
            raise ModelError(
                f"{origin} has model.decoder.sliding_window, which describes inputs or a cache of fixed size: "
                "Model does not support that"
            )


def _update_session_options(config: dict[str, Any], origin: str) -> None:
    """Early versions of onnxruntime-genai had their own names for some of ONNX Runtime's, and nested the others."""
    session = section(config, "model.decoder.session_options", origin)
    session |= section(session, "config_entries", origin)
    del session["config_entries"]
    for name in session.keys() & _FORMER_SESSION_FLAGS:
        session.setdefault(f"session.{name}", "1" if session.pop(name) in (True, "1") else "0")


def _drop_repeated_providers(config: dict[str, Any], origin: str) -> None:
    """The decoder's providers serve every graph, so a copy of them must follow when `device` changes them."""
    for key in other_graphs(config):
        session = section(config, f"model.{key}.session_options", origin)
        if session.get("provider_options") == provider_options(config, origin):
            del session["provider_options"]


def _keep_only(options: dict[str, Any], harmless: set[str], path: Path) -> None:
    for key in sorted(options.keys() - harmless):
        del options[key]
        warnings.warn(
            f"{path}: ignoring the option {key!r}, which a model folder may not set; "
            "if you trust it, set it through ortgen.Config",
            stacklevel=2,
        )
