"""Each family's way with an image: the pieces that its tower encodes, and the text that stands around them."""

import abc
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ortgen._errors import ArgumentError
from ortgen.config.image_processing import Crops, Patches, Preprocessing, Resample, Tiles, Whole
from ortgen.media.images import Size

if TYPE_CHECKING:
    from PIL.Image import Image

PIXELS, GRID, SIZES = "pixel_values", "image_grid_thw", "image_sizes"
Tensors = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Piece:
    """What one run of the tower takes. Its features stand in for `tokens` consecutive placeholders."""

    tensors: Tensors
    tokens: int
    grid_width: int = 0
    """Its tokens form rows of this length, for multi-axis rotary embedding. 0 if they count on as text does."""


class Expansion(NamedTuple):
    """What an image becomes in a prompt: `texts`, with a run of placeholders between each two."""

    texts: Sequence[str]
    runs: Sequence[int]


class ImageFormat(abc.ABC):
    """Safe to share between threads."""

    marker: ClassVar[re.Pattern[str]]
    """What a chat template writes for an image."""
    marker_example: ClassVar[str]
    placeholder: ClassVar[str]
    """The token whose embedding a piece's features replace. Empty if the tokenizer has none."""
    tensor_names: ClassVar[tuple[str, ...]] = (PIXELS,)
    separator: ClassVar[str] = ""
    """What follows an image in a message, where the template does not place it."""

    def __init__(self, steps: Preprocessing) -> None:
        self._steps = steps
        # What each of a channel's 256 values becomes, rounded as in transformers.
        scaled = (np.arange(256) * steps.rescale).astype(np.float32)
        self._levels = (scaled - np.array(steps.mean, np.float32)[:, None]) / np.array(steps.std, np.float32)[:, None]

    @abc.abstractmethod
    def expand(self, size: Size) -> Expansion:
        """Needs no pixels, so that a prompt can be measured before any image is decoded."""

    @abc.abstractmethod
    def cut(self, image: "Image") -> Iterator[Piece]:
        """One piece for each of the expansion's runs."""

    @abc.abstractmethod
    def split(self, tensors: Tensors) -> list[Piece]:
        """The pieces whose tensors were joined along their first axis. Raises ArgumentError if they do not fit."""

    def _resize(self, image: "Image", size: tuple[int, int], resample: Resample | None = None) -> "Image":
        return image.resize(size, int(self._steps.resample if resample is None else resample))

    def _normalise(self, image: "Image") -> NDArray[np.float32]:
        """[3, height, width]"""
        bands = image.split()[:: -1 if self._steps.bgr else 1]
        return np.stack([levels[np.asarray(band)] for levels, band in zip(self._levels, bands, strict=True)])


class _WholeFormat(ImageFormat):
    marker, marker_example = re.compile("<start_of_image>"), "<start_of_image>"
    placeholder = "<image_soft_token>"

    def __init__(self, steps: Preprocessing, whole: Whole) -> None:
        super().__init__(steps)
        self._whole = whole

    def expand(self, size: Size) -> Expansion:
        return Expansion(["\n\n<start_of_image>", "<end_of_image>\n\n"], [self._whole.tokens])

    def cut(self, image: "Image") -> Iterator[Piece]:
        image = self._resize(image, self._whole.size)
        if crop := self._whole.crop:
            left, top = (image.width - crop[0]) // 2, (image.height - crop[1]) // 2
            image = image.crop((left, top, left + crop[0], top + crop[1]))
        yield Piece({PIXELS: self._normalise(image)[None]}, self._whole.tokens)

    def split(self, tensors: Tensors) -> list[Piece]:
        width, height = self._whole.crop or self._whole.size
        return [Piece({PIXELS: one[None]}, self._whole.tokens) for one in _rows(tensors, PIXELS, (3, height, width))]


class _TileFormat(ImageFormat):
    marker, marker_example, placeholder = re.compile("<image>"), "<image>", "<image>"
    _AROUND, _LONGEST = "<fake_token_around_image>", 4096

    def __init__(self, steps: Preprocessing, tiles: Tiles) -> None:
        super().__init__(steps)
        self._tiles = tiles

    def expand(self, size: Size) -> Expansion:
        rows, columns = self._grid(self._sizes(size)[-1])
        texts = [
            "\n" * (row > 0 and column == 0) + f"{self._AROUND}<row_{row + 1}_col_{column + 1}>"
            for row in range(rows)
            for column in range(columns)
        ]
        texts += ["\n\n" * (rows > 0) + f"{self._AROUND}<global-img>", self._AROUND]
        return Expansion(texts, [self._tiles.tokens] * (rows * columns + 1))

    def cut(self, image: "Image") -> Iterator[Piece]:
        side = self._tiles.side
        for size in self._sizes(Size(*image.size)):
            image = self._resize(image, size)
        corners = np.ndindex(self._grid(Size(*image.size)))
        for tile in [*(image.crop((x * side, y * side, (x + 1) * side, (y + 1) * side)) for y, x in corners), image]:
            yield Piece({PIXELS: self._normalise(self._resize(tile, (side, side)))[None]}, self._tiles.tokens)

    def split(self, tensors: Tensors) -> list[Piece]:
        shape = (3, self._tiles.side, self._tiles.side)
        return [Piece({PIXELS: tile[None]}, self._tiles.tokens) for tile in _rows(tensors, PIXELS, shape)]

    def _sizes(self, size: Size) -> list[Size]:
        """Those that the image is resized to in turn. The last is a whole number of tiles."""
        side, edge, sizes = self._tiles.side, self._tiles.longest_edge, []
        if edge:
            size = _with_long_side(size, edge, step=2)
        if max(size) > self._LONGEST:
            size = _with_long_side(size, self._LONGEST)
        sizes.append(size)
        if not self._tiles.splits:
            return [*sizes, Size(side, side)]
        return [*sizes, _with_long_side(size, math.ceil(max(size) / side) * side, step=side, least=side)]

    def _grid(self, size: Size) -> tuple[int, int]:
        """Rows and columns; none if one tile holds the image."""
        side = self._tiles.side
        return (size.height // side, size.width // side) if max(size) > side else (0, 0)


class _PatchFormat(ImageFormat):
    marker = re.compile(r"<\|vision_start\|>(?:<\|image_pad\|>)*<\|vision_end\|>")
    marker_example = "<|vision_start|><|image_pad|><|vision_end|>"
    placeholder, tensor_names = "<|image_pad|>", (PIXELS, GRID)
    _MOST_ELONGATED = 200  # transformers refuses a longer strip. We stretch it to this.

    def __init__(self, steps: Preprocessing, patches: Patches) -> None:
        super().__init__(steps)
        self._patches, self._cell = patches, patches.patch * patches.merge

    def expand(self, size: Size) -> Expansion:
        return Expansion(["<|vision_start|>", "<|vision_end|>"], [math.prod(self._cells(size))])

    def cut(self, image: "Image") -> Iterator[Piece]:
        patch, merge = self._patches.patch, self._patches.merge
        columns, rows = self._cells(Size(*image.size))
        pixels = self._normalise(self._resize(image, (columns * self._cell, rows * self._cell)))
        # By cell, then by patch in the cell; a patch is [channel, frame, y, x].
        cells = pixels.reshape(3, 1, rows, merge, patch, columns, merge, patch).transpose(2, 5, 3, 6, 0, 1, 4, 7)
        patches = cells.repeat(self._patches.frames, axis=5).reshape(rows * columns * merge**2, -1)
        yield self._piece(patches, rows * merge, columns * merge)

    def split(self, tensors: Tensors) -> list[Piece]:
        grids = _rows(tensors, GRID, (3,)).astype(np.int64).tolist()
        pixels = _rows(tensors, PIXELS, (3 * self._patches.frames * self._patches.patch**2,))
        counts, merge = [height * width for _, height, width in grids], self._patches.merge
        are_images = all(frames == 1 and min(h, w) > 0 and not (h % merge or w % merge) for frames, h, w in grids)
        if are_images and len(pixels) == len(counts) * max(counts, default=0):  # onnxruntime-genai pads them all alike.
            pixels = pixels[np.arange(len(pixels)) % max(counts, default=1) < np.repeat(counts, max(counts, default=0))]
        if not are_images or sum(counts) != len(pixels):
            raise ArgumentError(
                f"{GRID} must give (1, height, width) for each image in {len(pixels)} patches; got {grids}"
            )
        parts = np.split(pixels, np.cumsum(counts, dtype=int))
        return [self._piece(part, height, width) for part, (_, height, width) in zip(parts, grids, strict=False)]

    def _piece(self, patches: NDArray[np.float32], height: int, width: int) -> Piece:
        merge = self._patches.merge
        return Piece({PIXELS: patches, GRID: np.array([[1, height, width]])}, len(patches) // merge**2, width // merge)

    def _cells(self, size: Size) -> tuple[int, int]:
        """Columns and rows: the nearest whole numbers, unless the area is then out of bounds."""
        cell, bounds = self._cell, self._patches
        width, height = (max(side, math.ceil(max(size) / self._MOST_ELONGATED)) for side in size)
        columns, rows = round(width / cell), round(height / cell)
        if bounds.rounds_halves_up:
            columns, rows = (max(1, math.floor(side / cell + 0.5)) for side in (width, height))
        if columns * rows * cell**2 > bounds.max_pixels:
            shrink = math.sqrt(height * width / bounds.max_pixels)
            return max(1, math.floor(width / shrink / cell)), max(1, math.floor(height / shrink / cell))
        if columns * rows * cell**2 < bounds.min_pixels:
            grow = math.sqrt(bounds.min_pixels / (height * width))
            return math.ceil(width * grow / cell), math.ceil(height * grow / cell)
        return columns, rows


class _CropFormat(ImageFormat):
    marker, marker_example = re.compile(r"<\|image_(?P<number>\d{1,9})\|>"), "<|image_N|>, with N from 1,"
    placeholder, separator, tensor_names = "", "\n", (PIXELS, SIZES)
    _SIDE, _CROPS, _TOKENS_ACROSS = 336, 16, 12

    def expand(self, size: Size) -> Expansion:
        return Expansion(["", ""], [self._tokens(self._padded(self._resized(size)))])

    def cut(self, image: "Image") -> Iterator[Piece]:
        import PIL.Image

        side, resized = self._SIDE, self._resize(image, self._resized(Size(*image.size)))
        canvas = PIL.Image.new("RGB", size := self._padded(Size(*resized.size)), "white")
        canvas.paste(resized, ((size.width - resized.width) // 2, (size.height - resized.height) // 2))
        pixels = self._normalise(canvas)
        crops = np.zeros((1, 1 + self._CROPS, 3, side, side), np.float32)
        crops[0, 0] = [
            np.asarray(self._resize(PIL.Image.fromarray(band), (side, side), Resample.CUBIC)) for band in pixels
        ]
        tiles = (
            pixels.reshape(3, -1, side, size.width // side, side).transpose(1, 3, 0, 2, 4).reshape(-1, 3, side, side)
        )
        crops[0, 1 : 1 + len(tiles)] = tiles
        yield Piece({PIXELS: crops, SIZES: np.array([[size.height, size.width]])}, self._tokens(size))

    def split(self, tensors: Tensors) -> list[Piece]:
        crops, sizes = _rows(tensors, PIXELS, (1 + self._CROPS, 3, self._SIDE, self._SIDE)), _rows(tensors, SIZES, (2,))
        if len(crops) != len(sizes):
            raise ArgumentError(f"{SIZES} must have a row for each of {len(crops)} images; got {len(sizes)}")
        return [
            Piece({PIXELS: own[None], SIZES: size[None]}, self._tokens(Size(int(size[1]), int(size[0]))))
            for own, size in zip(crops, sizes, strict=True)
        ]

    def _resized(self, size: Size) -> Size:
        ratio = max(size) / min(size)
        across = max(count for count in range(1, self._CROPS + 1) if count * math.ceil(count / ratio) <= self._CROPS)
        long, short = across * self._SIDE, max(1, int(across * self._SIDE / ratio))
        return Size(long, short) if size.width >= size.height else Size(short, long)

    def _padded(self, size: Size) -> Size:
        return Size(*(math.ceil(side / self._SIDE) * self._SIDE for side in size))

    def _tokens(self, size: Size) -> int:
        """Each line of tokens ends with one more, and another parts the crops from the whole."""
        across, rows, columns = self._TOKENS_ACROSS, size.height // self._SIDE, size.width // self._SIDE
        return across**2 * (rows * columns + 1) + across * (rows + 1) + 1


def image_format(steps: Preprocessing) -> ImageFormat:
    """The format of a model that preprocesses so."""
    match steps.cutting:
        case Whole():
            return _WholeFormat(steps, steps.cutting)
        case Tiles():
            return _TileFormat(steps, steps.cutting)
        case Patches():
            return _PatchFormat(steps, steps.cutting)
        case Crops():
            return _CropFormat(steps)


def _with_long_side(size: Size, long: int, *, step: int = 1, least: int = 1) -> Size:
    """The short side keeps the proportion: it is cut to a whole number, and then rounded up to `step`."""
    ratio, is_wide = size.width / size.height, size.width >= size.height
    short = max(math.ceil(int(long / ratio if is_wide else long * ratio) / step) * step, least)
    return Size(long, short) if is_wide else Size(short, long)


def _rows(tensors: Tensors, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    """A tensor as [any, *shape]. transformers' processors add an axis for the batch."""
    values = tensors[name]
    if values.dtype.kind not in ("f" if name == PIXELS else "iu") or values.shape[-len(shape) :] != shape:
        expected = f"{'floats' if name == PIXELS else 'integers'} of shape [any, {', '.join(map(str, shape))}]"
        raise ArgumentError(f"{name} must be {expected}; got {values.dtype} {list(values.shape)}")
    if not np.isfinite(values).all():
        raise ArgumentError(f"{name} holds NaN or infinity")
    return values.reshape(-1, *shape)
