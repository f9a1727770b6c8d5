"""Image files, as cameras and editors save them, to upright RGB pixels."""

import base64
import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ortgen._errors import ArgumentError
from ortgen._extras import how_to_install
from ortgen.sources.files import reject_lfs_pointer

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_IMAGES = 64  # in one prompt
MAX_PIXELS = 80_000_000
MAX_SIDE = 1_000_000  # Resampling takes memory for each pixel of a side.
MAX_FILE_BYTES = 256 << 20
NO_IMAGES = (
    "this model takes no images. Those that do are SmolVLM, Idefics3, Gemma 3, Qwen3-VL and Qwen3.5 checkpoints that "
    "were saved with their processor's files, and onnxruntime-genai's multimodal folders"
)

# Pillow reads others too, some of them by starting another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")
_DATA_URL = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)
_ORIENTATION, _SIDEWAYS = 0x0112, (5, 6, 7, 8)  # The EXIF tag, and its values that swap width and height.


class Size(NamedTuple):
    width: int
    height: int


@dataclass(frozen=True, eq=False)
class Picture:
    """An image that is within the limits. It is decoded only when its pixels are asked for."""

    name: str
    """For messages."""
    size: Size
    """When upright."""
    digest: bytes
    """Equal only for equal images."""
    source: "bytes | Image"

    def __repr__(self) -> str:
        return f"Picture({self.digest.hex()})"

    def pixels(self) -> "Image":
        """In RGB. Raises ArgumentError if the file is damaged."""
        if not isinstance(self.source, bytes):
            return self.source
        with _reading(self.name):
            pixels = _upright_rgb(_open(self.source))
        if pixels.size != self.size:
            raise ArgumentError(f"{self.name} is a damaged image: its header gives another size than its pixels")
        return pixels


def open_picture(source: object, name: str = "the image") -> Picture:
    """A path, a data URL, a file's bytes or a PIL image. Raises ArgumentError for one that is past the limits."""
    if isinstance(source, Picture):
        return source
    pillow_image = _pillow_image_class()
    if isinstance(source, str) and is_data_url(source):
        source = _read_data_url(source, name)
    elif isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        source = _read_file(name)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(bytes(source), name)
    if not isinstance(source, pillow_image):
        raise ArgumentError(f"{name} must be a path, a file's bytes or a PIL image, not {type(source).__name__}")
    _check_size(Size(*source.size), name)
    with _reading(name):
        pixels = _upright_rgb(source)  # A copy, since the caller may draw on theirs.
    digest = hashlib.sha256(repr(pixels.size).encode() + pixels.tobytes()).digest()
    return Picture(name, Size(*pixels.size), digest, pixels)


def is_data_url(text: str) -> bool:
    """Whether `open_picture` reads the image from this text itself, and not from a file."""
    return text[:5].lower() == "data:"


def check_count(images: int) -> None:
    """Raise ArgumentError if a prompt may not have so many."""
    if images > MAX_IMAGES:
        raise ArgumentError(f"a prompt may have at most {MAX_IMAGES} images; got {images}")


def _pillow_image_class() -> "type[Image]":
    try:
        from PIL.Image import Image
    except ImportError:
        raise ArgumentError(f"images need Pillow: {how_to_install('vision')}") from None
    return Image


def _read_data_url(url: str, name: str) -> bytes:
    """Line breaks are allowed, since many encoders add them."""
    if not (header := _DATA_URL.match(url)):
        raise ArgumentError(f"{name} must be in base64, as in data:image/png;base64,...")
    try:
        return base64.b64decode("".join(url[header.end() :].split()), validate=True)
    except ValueError as error:
        raise ArgumentError(f"{name} is not valid base64: {error}") from None


def _read_file(name: str) -> bytes:
    if re.match(r"https?://", name, re.IGNORECASE):
        raise ArgumentError(f"{name:.200} is an address, and ortgen fetches none: download the image first")
    try:
        with Path(name).expanduser().open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"cannot read the image {name:.200}: {getattr(error, 'strerror', error)}") from None


def _from_bytes(data: bytes, name: str) -> Picture:
    if len(data) > MAX_FILE_BYTES:
        raise ArgumentError(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MiB for an image's file")
    reject_lfs_pointer(data, name)
    with _reading(name):
        image = _open(data)
        size = _check_size(Size(*image.size), name)
        # Pillow turns a TIFF upright by itself.
        if image.format != "TIFF" and image.getexif().get(_ORIENTATION) in _SIDEWAYS:
            size = Size(size.height, size.width)
    return Picture(name, size, hashlib.sha256(data).digest(), data)


def _open(data: bytes) -> "Image":
    import PIL.Image

    PIL.Image.init()
    image = PIL.Image.open(io.BytesIO(data), formats=[name for name in _FORMATS if name in PIL.Image.OPEN])
    if image.format == "PNG":
        # Its EXIF may follow its pixels, all of which Pillow would decode to look there.
        image.info["exif"] = _png_exif(data) or PIL.Image.Image.getexif(image).tobytes()
        image.getexif().load(image.info["exif"])
    return image


def _png_exif(data: bytes) -> bytes:
    """Each chunk is its length, its type, its contents and a checksum."""
    at, last = 8, data.rfind(b"eXIf")
    while at < last:
        length = int.from_bytes(data[at : at + 4])
        if data[at + 4 : at + 8] == b"eXIf":
            return data[at + 8 : at + 8 + length]
        at += 12 + length
    return b""


def _check_size(size: Size, name: str) -> Size:
    if min(size) < 1 or max(size) > MAX_SIDE or size.width * size.height > MAX_PIXELS:
        limits = f"from 1 to {MAX_PIXELS:,} pixels, and at most {MAX_SIDE:,} on a side"
        raise ArgumentError(f"{name} is {size.width} x {size.height}, but an image must have {limits}")
    return size


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Pillow's decoders raise errors of many classes."""
    import PIL.Image

    try:
        yield
    except (ArgumentError, MemoryError):
        raise
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise ArgumentError(f"{name} has more than the {MAX_PIXELS:,} pixels that an image may have") from None
    except PIL.UnidentifiedImageError:
        advice = "save a HEIC, SVG or PDF file as one of those"
        raise ArgumentError(f"{name} is not an image in any of {', '.join(_FORMATS)}; {advice}") from None
    except Exception as error:
        raise ArgumentError(f"{name} is a damaged image: {error}") from None


def _upright_rgb(image: "Image") -> "Image":
    import PIL.Image
    import PIL.ImageOps

    image = PIL.ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _with_eight_bits(image)
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    white = PIL.Image.new("RGBA", image.size, "white")
    return PIL.Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _with_eight_bits(image: "Image") -> "Image":
    """Pillow would clip greys of 16 bits, or of floats from 0 to 1, and not scale them."""
    import PIL.Image

    values = np.asarray(image)
    white = 65535 if image.mode.startswith("I;16") or values.max() > 255 else 255 if values.max() > 1 else 1
    greys = np.clip(np.nan_to_num(values * np.float32(255 / white)), 0, 255).round().astype(np.uint8)
    if (clear := image.info.get("transparency")) is not None:
        greys[values == clear] = 255
    return PIL.Image.fromarray(greys)
