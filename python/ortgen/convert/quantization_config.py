"""The quantization_config of a config.json: which of its methods convert, and what the tensors' shapes leave open."""

from dataclasses import dataclass

from ortgen.config.settings import Settings

_METHODS = ("awq", "compressed-tensors", "fbgemm_fp8", "fp8", "gptq", "mxfp4")
_COMPRESSED_FORMATS = (
    *("dense", "float-quantized", "int-quantized", "mixed-precision", "naive-quantized", "pack-quantized"),
    *("mxfp4-pack-quantized", "mxfp8-quantized", "nvfp4-pack-quantized"),
)


@dataclass(frozen=True)
class Quantization:
    """The sizes are those that any matrix may use: a checkpoint can mix several."""

    method: str  # one of _METHODS, or gptq_v2
    bits: frozenset[int] = frozenset()
    group_rows: frozenset[int] = frozenset()
    group_columns: frozenset[int] = frozenset()
    has_floats: bool = False  # Some codes are small floats, which MatMulNBits holds only in 8 bits.


def read_quantization(config: Settings) -> Quantization | None:
    """None for a checkpoint of floats. Raises ModelError for a method that does not convert."""
    key = next((key for key in ("quantization_config", "compression_config") if config.get(key)), None)
    if key is None:
        return None
    settings = config.section(key)
    if not settings.get("quant_method") and config.get("quantization"):
        settings.refuse("the checkpoint was quantised by MLX, which does not convert; convert the unquantised one")
    method = _choice(settings, "quant_method", _METHODS, "")
    if method == "compressed-tensors":
        return _read_compressed(settings)
    if method == "gptq":
        spelling = "checkpoint_format" if settings.get("checkpoint_format") else "format"
        method = _choice(settings, spelling, ("gptq", "gptq_v2"), "gptq")
        if settings.get("is_marlin_format") or settings.get("rotation"):
            settings.refuse("GPTQ weights that are in Marlin's layout or rotated do not convert")
    if method == "awq":
        _choice(settings, "version" if settings.get("version") else "format", ("gemm",), "gemm")
        _choice(settings, "backend", ("auto", "autoawq"), "auto")
        if settings.count("bits", 4) != 4:
            settings.refuse(f"AWQ converts at 4 bits, not {settings.get('bits')}")
    return Quantization(method, frozenset(), *_group_sizes([settings], "weight_block_size"), "fp" in method)


def require_unquantized(config: Settings) -> None:
    """For the kinds of model that convert only from floats."""
    if config.get("quantization_config"):
        config.refuse("the checkpoint is already quantised (quantization_config); convert the unquantised one")


def _read_compressed(settings: Settings) -> Quantization:
    groups = settings.section("config_groups")
    schemes = [groups.section(name) for name in groups.values]
    for scheme in (settings, *schemes):
        _choice(scheme, "format", _COMPRESSED_FORMATS, "dense")
    _choice(settings.section("sparsity_config"), "format", ("dense",), "dense")
    if settings.get("transform_config"):
        settings.refuse("a checkpoint with a transform_config (QuIP, SpinQuant) does not convert")
    if (
        schemes
        and settings.get("quantization_status") not in (None, "compressed")
        and settings.get("format") == "dense"
    ):
        settings.refuse("the weights have scales but were not compressed: save them with save_compressed=True")
    weights = [scheme.section("weights") for scheme in schemes if scheme.get("weights")]
    bits = frozenset(scheme.count("num_bits", 8, most=8) for scheme in weights)
    has_floats = any(scheme.get("type") == "float" for scheme in weights)
    return Quantization("compressed-tensors", bits, *_group_sizes(weights, "block_structure"), has_floats)


def _group_sizes(schemes: list[Settings], block_key: str) -> tuple[frozenset[int], frozenset[int]]:
    blocks = [scheme.numbers(block_key, 2) for scheme in schemes if scheme.get(block_key)]
    grouped = [scheme for scheme in schemes if not scheme.get(block_key)]  # AutoRound repeats a block as group_size.
    columns = [scheme.count("group_size", -1, least=-1) for scheme in grouped] + [int(block[1]) for block in blocks]
    rows = [int(block[0]) for block in blocks]
    return frozenset(size for size in rows if size > 0), frozenset(size for size in columns if size > 0)


def _choice(settings: Settings, key: str, choices: tuple[str, ...], default: str) -> str:
    value = settings.word(key, default).lower()
    if value not in choices:
        settings.refuse(
            f"the checkpoint is already quantised with the {key} {value!r}, which does not convert "
            f"(these do: {', '.join(choices)}); convert the unquantised one"
        )
    return value
