"""A model's vision graph, loaded."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ortgen import _core
from ortgen._errors import ModelError, OrtException
from ortgen.config.spec import VISION, ModelSpec, TensorNames, TokenIds
from ortgen.media.image_formats import PIXELS, Piece
from ortgen.model.preparation import load_graphs
from ortgen.sources.folder import ModelFolder

_PIXEL_MASK = "pixel_attention_mask"


class Tower:
    """Safe to share between threads. `data` stands in for the files of those names."""

    def __init__(
        self, model_id: str, folder: ModelFolder, spec: ModelSpec, data: Mapping[str, bytes], tuned: bool | None
    ) -> None:
        assert spec.vision
        self._vision, self._path = spec.vision, folder.path / spec.vision.filename
        own = ModelSpec({VISION: spec.vision.filename}, spec.session, TensorNames(), TokenIds())
        loaded = load_graphs(model_id, folder, own, data, tuned)
        self._core, self._takes_mask = loaded.core, _PIXEL_MASK in loaded.inputs
        self.tuning_reason = loaded.tuning_reason

    def run(self, piece: Piece) -> NDArray[np.float32]:
        """The piece's features, [tokens, width]."""
        tensors = {
            self._vision.inputs.get(name, name): values.astype(np.float32 if name == PIXELS else np.int64, copy=False)
            for name, values in piece.tensors.items()
        }
        if self._takes_mask:  # It marks the tiles that pad a batch, and we pad none.
            tensors[_PIXEL_MASK] = np.ones((1, *piece.tensors[PIXELS].shape[-2:]), np.int64)
        try:
            features = _core.run_tower(self._core, tensors, self._vision.output)
        except (ModelError, OrtException) as error:
            raise type(error)(f"cannot run {self._path}: {error}") from None
        if not features.size or features.ndim < 2 or features.size != piece.tokens * features.shape[-1]:
            found = f"gave features of shape {list(features.shape)}"
            raise ModelError(f"{self._path} {found}, but {self._vision.config_filename} makes {piece.tokens} tokens")
        if not np.isfinite(features).all():
            raise ModelError(f"{self._path} gave NaN or infinity: if it is of float16, use another precision")
        return features.reshape(piece.tokens, -1)
