"""A model's way from images to a conditioning: its format, its tower, and the features of recent images."""

import collections
import functools
import hashlib
import threading
from collections.abc import Callable, Container, Iterable, Mapping, Sequence

import numpy as np

from ortgen import _core
from ortgen._errors import ArgumentError
from ortgen.config.image_processing import read_preprocessing
from ortgen.config.spec import ModelSpec
from ortgen.media.image_formats import Piece, image_format
from ortgen.media.image_prompts import ImageWriter, PromptImages
from ortgen.media.images import Picture
from ortgen.model.tower import Tower
from ortgen.sources.folder import ModelFolder
from ortgen.text.tokenizer import LoadedTokenizer

_KEPT_BYTES = 256 << 20
_Cut = Callable[[], Iterable[Piece]]


class ImagesCancelled(Exception):
    """The caller no longer wants its images encoded."""


class ImageEncoder:
    """Safe to share between threads. The tower runs on the caller's, so an Engine's steps go on meanwhile."""

    def __init__(self, folder: ModelFolder, spec: ModelSpec, load_tower: Callable[[], Tower]) -> None:
        assert spec.vision
        self._spec, self._is_bidirectional = spec, spec.vision.bidirectional
        self.form = image_format(read_preprocessing(folder, spec.vision.config_filename, spec.type))
        self.obstacle = ""
        """Why images are refused, if they are."""
        self._load_tower = functools.cache(load_tower)  # Those who send only text never pay for it.
        self._fork_guard, self._turn, self._lookup = _core.ForkGuard(), threading.Lock(), threading.Lock()
        self._kept: collections.OrderedDict[bytes, list[_core.Embeddings]] = collections.OrderedDict()

    def writer(self, tokenizer: LoadedTokenizer) -> ImageWriter:
        """What writes images into this model's prompts."""
        name = self.form.placeholder
        token = tokenizer.vocabulary.backend.token_to_id(name) if name else None
        return ImageWriter(
            self.form, token, token if token is not None and token < self._spec.vocab_size else self._spec.tokens.pad
        )

    def tower(self) -> Tower:
        """This loads it."""
        with self._fork_guard, self._turn:
            return self._load_tower()

    def spans_of(self, images: PromptImages, is_cancelled: Callable[[], bool]) -> list[_core.Span]:
        """The features of a prompt's images, each where it stands. `is_cancelled` is asked before each piece."""
        encoded = self._encode(
            [(item.digest, functools.partial(self._cut, item)) for item in images.pictures], is_cancelled
        )
        return [_core.Span(start, piece) for start, piece in zip(images.starts, encoded, strict=True)]

    def encode(self, pieces: Sequence[Piece]) -> list[_core.Embeddings]:
        """For pieces that a caller preprocessed."""
        return self._encode([(_digest(piece.tensors), functools.partial(list, [piece])) for piece in pieces], bool)

    def _cut(self, picture: Picture) -> Iterable[Piece]:
        return self.form.cut(picture.pixels())

    def _encode(self, images: Sequence[tuple[bytes, _Cut]], is_cancelled: Callable[[], bool]) -> list[_core.Embeddings]:
        """One image is encoded at a time, as that takes every core. Those that are known do not wait for it."""
        if self.obstacle:
            raise ArgumentError(self.obstacle)
        with self._fork_guard:
            found = {key: self._recall(key) for key, _ in images}
            for key, cut in images:
                if not found[key]:
                    with self._turn:
                        found[key] = self._recall(key) or self._run(cut, is_cancelled)
                        self._keep(key, found[key], spared=found.keys())
        return [piece for key, _ in images for piece in found[key]]

    def _run(self, cut: _Cut, is_cancelled: Callable[[], bool]) -> list[_core.Embeddings]:
        encoded, pieces = list[_core.Embeddings](), iter(() if is_cancelled() else cut())
        while not is_cancelled():
            if (piece := next(pieces, None)) is None:
                return encoded
            encoded.append(_core.Embeddings(self._load_tower().run(piece), piece.grid_width, self._is_bidirectional))
        raise ImagesCancelled

    def _recall(self, key: bytes) -> list[_core.Embeddings]:
        """Empty if it is not known."""
        with self._lookup:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key, [])

    def _keep(self, key: bytes, pieces: list[_core.Embeddings], spared: Container[bytes]) -> None:
        """The latest prompt's images all stay, however large, since its next turn will have them again."""
        with self._lookup:
            self._kept[key] = pieces
            held = sum(piece.bytes for kept in self._kept.values() for piece in kept)
            for oldest in [other for other in self._kept if other not in spared]:
                if held > _KEPT_BYTES:
                    held -= sum(piece.bytes for piece in self._kept.pop(oldest))


def _digest(tensors: Mapping[str, np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for name, values in sorted(tensors.items()):
        digest.update(repr((name, values.dtype, values.shape)).encode())
        digest.update(np.ascontiguousarray(values).data)
    return digest.digest()
