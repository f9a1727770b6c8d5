"""How a model's images are resized and cut up, from transformers' settings or from onnxruntime-genai's transforms."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ortgen.config.settings import Settings
from ortgen.sources.folder import ModelFolder

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)

_HALVES = (0.5, 0.5, 0.5)
_LONGEST_SIDE = 8192  # Past any published model. Nothing else bounds the memory that a config could ask for.
_TRANSFORMS = ("DecodeImage", "ConvertRGB", "Resize", "CenterCrop", "Rescale", "Normalize", "Permute3D", "PatchImage")


class Resample(enum.IntEnum):
    """The numbers are Pillow's, and the names onnxruntime-genai's."""

    NEAREST = 0
    LANCZOS = 1
    LINEAR = 2
    CUBIC = 3


@dataclass(frozen=True)
class Whole:
    """Gemma 3: the image is stretched to one size. Sizes are (width, height)."""

    size: tuple[int, int]
    tokens: int
    crop: tuple[int, int] | None = None


@dataclass(frozen=True)
class Tiles:
    """SmolVLM and Idefics3: square tiles, and then the whole image as one more."""

    side: int
    tokens: int  # for each tile
    longest_edge: int | None  # what the image is first resized to
    splits: bool


@dataclass(frozen=True)
class Patches:
    """Qwen: the image keeps about its size, and each square of `merge` x `merge` patches becomes a token."""

    patch: int
    merge: int
    frames: int  # how often the tower wants each patch repeated
    min_pixels: int
    max_pixels: int
    rounds_halves_up: bool = False  # as onnxruntime-genai does; transformers rounds them to even


@dataclass(frozen=True)
class Crops:
    """Phi-3 Vision: the whole image, and then up to 16 crops of it."""


Cutting = Whole | Tiles | Patches | Crops
CUTTINGS: Mapping[str, type[Cutting]] = {
    "gemma3": Whole,
    "phi3v": Crops,
    **dict.fromkeys(("idefics3", "smolvlm"), Tiles),
    **dict.fromkeys(("fara", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "qwen3_5_moe"), Patches),
}
"""By the types of model that take images."""


@dataclass(frozen=True)
class Preprocessing:
    """A value becomes (value * rescale - mean) / std, by channel."""

    cutting: Cutting
    resample: Resample
    rescale: float = 1 / 255
    mean: tuple[float, ...] = CLIP_MEAN
    std: tuple[float, ...] = CLIP_STD
    bgr: bool = False


def read_preprocessing(folder: ModelFolder, filename: str, model_type: str) -> Preprocessing:
    """From a file in either format. If it has both, transformers' settings are the reference."""
    settings = Settings.read(folder, filename)
    if settings.get("processor") and not settings.get("image_processor_type"):
        return _from_transforms(settings, CUTTINGS[model_type])
    return from_transformers(read_image_settings(folder), model_type)


def read_image_settings(folder: ModelFolder) -> Settings:
    """The image processor's and the processor's settings. transformers 5 nests the first in the second."""
    own, outer = (Settings.read(folder, name, optional=True) for name in PROCESSOR_FILES)
    found = outer.section("image_processor") if outer.get("image_processor") else own
    return found.with_defaults({key: value for key, value in outer.values.items() if key.startswith("image_seq_len")})


def from_transformers(settings: Settings, model_type: str) -> Preprocessing:
    """The defaults are those of the family's image processor."""
    kind, size = CUTTINGS[model_type], settings.section("size")
    if settings.get("do_pan_and_scan") or kind is Crops:
        settings.refuse("do_pan_and_scan is not supported" if kind is Whole else "it has no processor.transforms")
    if settings.get("do_resize") is False and kind is not Tiles:
        settings.refuse("do_resize must be true, since the tower takes only some sizes")
    cutting: Cutting
    if kind is Whole:
        cutting, resample = Whole(_sides(size, 224), settings.count("image_seq_length", 256)), Resample.LINEAR
    elif kind is Tiles:
        side = settings.section("max_image_size").count("longest_edge", 364, most=_LONGEST_SIDE)
        edge = None if settings.get("do_resize") is False else size.count("longest_edge", 4 * 364)
        splits = settings.get("do_image_splitting") is not False
        cutting, resample = Tiles(side, settings.count("image_seq_len", 169), edge, splits), Resample.LANCZOS
    else:
        least, most = size.count("shortest_edge", 56 * 56), size.count("longest_edge", 28 * 28 * 1280)
        cutting, resample = _patches(settings, settings, least, most), Resample.CUBIC
    mean, std = (CLIP_MEAN, CLIP_STD) if kind is Patches else (_HALVES, _HALVES)
    normalises = settings.get("do_normalize") is not False
    return Preprocessing(
        cutting,
        Resample(settings.count("resample", int(resample), least=0, most=max(Resample))),
        1 if settings.get("do_rescale") is False else settings.number("rescale_factor", 1 / 255),
        _channels(settings, "image_mean", mean) if normalises else (0, 0, 0),
        _channels(settings, "image_std", std) if normalises else (1, 1, 1),
    )


def to_transforms(steps: Preprocessing) -> dict[str, Any]:
    """What makes onnxruntime-genai do the same. Empty for a family that it lacks."""
    cutting, resize = steps.cutting, {"interpolation": steps.resample.name}
    if isinstance(cutting, Whole):
        sizes: dict[str, Any] = dict(zip(("width", "height"), cutting.size, strict=True))
        last: dict[str, Any] = {"Permute3D": {"dims": [2, 0, 1]}}
    elif isinstance(cutting, Patches):
        patches = {"patch_size": cutting.patch, "merge_size": cutting.merge}
        sizes = {"smart_resize": 1, "min_pixels": cutting.min_pixels, "max_pixels": cutting.max_pixels, **patches}
        last = {"PatchImage": patches | {"temporal_patch_size": cutting.frames}}
    else:
        return {}
    listed = {
        "DecodeImage": {"color_space": "RGB"},
        "Resize": resize | sizes,
        "Rescale": {"rescale_factor": float(steps.rescale)},
        "Normalize": {"mean": list(map(float, steps.mean)), "std": list(map(float, steps.std))},
        **last,
    }
    transforms = [{"operation": {"name": kind, "type": kind, "attrs": attrs}} for kind, attrs in listed.items()]
    return {"processor": {"name": "image_processor", "transforms": transforms}}


def _from_transforms(settings: Settings, kind: type[Cutting]) -> Preprocessing:
    steps = _read_transforms(
        settings, ("DecodeImage", "ConvertRGB", "Phi3ImageTransform") if kind is Crops else _TRANSFORMS
    )
    needed = {Whole: ("Resize", "Permute3D"), Patches: ("Resize", "PatchImage"), Crops: ("Phi3ImageTransform",)}
    if missing := [name for name in needed.get(kind, ("a form of its own",)) if name not in steps]:
        settings.refuse(f"the transforms of this type of model need {missing[0]}")
    nothing = Settings({}, settings.path)
    resize, normalise = steps.get("Resize", nothing), steps.get("Normalize", nothing)
    # Each of these swaps the first and the last channel.
    swaps = [steps.get("DecodeImage", nothing).get("color_space") == "BGR", "ConvertRGB" in steps]
    swaps.append(bool(normalise.get("qwen2_5_vl") or normalise.get("qwen3_vl")))
    is_bgr = sum(swaps) % 2 == 1
    if kind is Crops:
        return Preprocessing(Crops(), Resample.LINEAR, bgr=is_bgr)
    cutting: Cutting
    if kind is Whole:
        if steps["Permute3D"].get("dims") != [2, 0, 1] or resize.get("smart_resize"):
            settings.refuse("the transforms must resize to one size, and permute by [2, 0, 1]")
        cutting = Whole(_sides(resize, 256), 256, _sides(steps["CenterCrop"]) if "CenterCrop" in steps else None)
    else:
        if not resize.get("smart_resize") or "CenterCrop" in steps:
            settings.refuse("the transforms must set smart_resize, and not crop")
        cutting = replace(_patches(steps["PatchImage"], resize, 3136, 12845056), rounds_halves_up=True)
    if (method := resize.word("interpolation", "CUBIC")) not in Resample.__members__:
        settings.refuse(f"interpolation must be one of {', '.join(Resample.__members__)}, not {method!r}")
    return Preprocessing(
        cutting,
        Resample[method],
        steps["Rescale"].number("rescale_factor", 1 / 255) if "Rescale" in steps else 1,
        _channels(normalise, "mean", CLIP_MEAN) if "Normalize" in steps else (0, 0, 0),
        _channels(normalise, "std", CLIP_STD) if "Normalize" in steps else (1, 1, 1),
        is_bgr,
    )


def _read_transforms(settings: Settings, known: tuple[str, ...]) -> dict[str, Settings]:
    """Each one's attributes, by its type."""
    listed = settings.section("processor").get("transforms")
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        settings.refuse("processor.transforms must be a list of objects")
    operations = [Settings(item, settings.path).section("operation") for item in listed]
    kinds = [operation.word("type", "") for operation in operations]
    if kinds != [kind for kind in known if kind in kinds]:
        settings.refuse(f"the transforms must be among {', '.join(known)}, in that order; got {', '.join(kinds)}")
    return {kind: operation.section("attrs") for kind, operation in zip(kinds, operations, strict=True)}


def _patches(sizes: Settings, bounds: Settings, least: int, most: int) -> Patches:
    return Patches(
        sizes.count("patch_size", 14, most=256),
        sizes.count("merge_size", 2, most=16),
        sizes.count("temporal_patch_size", 2, most=16),
        bounds.count("min_pixels", least, most=_LONGEST_SIDE**2),
        bounds.count("max_pixels", most),
    )


def _sides(settings: Settings, default: int | None = None) -> tuple[int, int]:
    return settings.count("width", default, most=_LONGEST_SIDE), settings.count("height", default, most=_LONGEST_SIDE)


def _channels(settings: Settings, key: str, default: tuple[float, ...]) -> tuple[float, ...]:
    given = list(default) if settings.get(key) is None else settings.get(key)
    values = given if isinstance(given, list) else [given] * 3
    are_numbers = all(type(value) in (int, float) and abs(value) < math.inf for value in values)
    if len(values) != 3 or not are_numbers or (key.endswith("std") and 0 in values):
        settings.refuse(f"{key} must be three numbers, one for each channel, not {given!r:.80}")
    return tuple(values)
