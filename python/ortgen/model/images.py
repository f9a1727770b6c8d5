"""A model's way from images to a conditioning: its format, its tower, and the features of recent images."""

import collections
import functools
import hashlib
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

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


class ImageEncoder:
    """Safe to share between threads. The tower runs on the caller's, so an Engine's steps go on meanwhile."""

    def __init__(self, folder: ModelFolder, spec: ModelSpec, load_tower: Callable[[], Tower]) -> None:
        assert spec.vision
        self._spec, self._is_bidirectional = spec, spec.vision.bidirectional
        self.form = image_format(read_preprocessing(folder, spec.vision.config_filename, spec.type))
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

    def spans_of(self, images: PromptImages) -> list[_core.Span]:
        """The features of a prompt's images, each where it stands."""
        encoded = {picture.digest: self._of_picture(picture) for picture in images.pictures}
        pieces = [piece for picture in images.pictures for piece in encoded[picture.digest]]
        return [_core.Span(start, piece) for start, piece in zip(images.starts, pieces, strict=True)]

    def encode(self, pieces: Sequence[Piece]) -> list[_core.Embeddings]:
        """For pieces that a caller preprocessed."""
        return [self._remembered(_digest(piece.tensors), functools.partial(list, [piece]))[0] for piece in pieces]

    def _of_picture(self, picture: Picture) -> list[_core.Embeddings]:
        def cut() -> Iterable[Piece]:
            if (pixels := picture.pixels()).size != picture.size:
                raise ArgumentError(f"{picture.name} is a damaged image: its header gives another size than its pixels")
            return self.form.cut(pixels)

        return self._remembered(picture.digest, cut)

    def _remembered(self, key: bytes, cut: Callable[[], Iterable[Piece]]) -> list[_core.Embeddings]:
        """One image is encoded at a time, as that takes every core. Those that are known do not wait for it."""
        with self._fork_guard:
            if found := self._recall(key):
                return found
            with self._turn:
                found = self._recall(key) or [self._run(piece) for piece in cut()]
                self._keep(key, found)
            return found

    def _run(self, piece: Piece) -> _core.Embeddings:
        return _core.Embeddings(self._load_tower().run(piece), piece.grid_width, self._is_bidirectional)

    def _recall(self, key: bytes) -> list[_core.Embeddings] | None:
        with self._lookup:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def _keep(self, key: bytes, pieces: list[_core.Embeddings]) -> None:
        with self._lookup:
            self._kept[key] = pieces
            held = sum(piece.bytes for kept in self._kept.values() for piece in kept)
            while held > _KEPT_BYTES and len(self._kept) > 1:
                held -= sum(piece.bytes for piece in self._kept.popitem(last=False)[1])


def _digest(tensors: Mapping[str, np.ndarray]) -> bytes:
    digest = hashlib.sha256()
    for name, values in sorted(tensors.items()):
        digest.update(repr((name, values.dtype, values.shape)).encode())
        digest.update(np.ascontiguousarray(values).data)
    return digest.digest()
