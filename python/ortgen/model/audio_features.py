"""A speech model's conditioning: the log-mel features of one clip."""

import numpy as np
import numpy.typing as npt

from ortgen import _core
from ortgen._errors import ArgumentError
from ortgen.media.log_mel import FRAMES
from ortgen.model.loaded import LoadedModel

FEATURES = "audio_features"


def mels_of(model: LoadedModel) -> int:
    """The bands in a speech model's features. Raises ArgumentError for any other model."""
    if model.mels is None:
        lacks = "no audio" if model.images else "no audio and no images"
        raise ArgumentError(f"{model.id} is a text model ({model.spec.type}), which takes {lacks}")
    return model.mels


def checked_features(model: LoadedModel, features: npt.ArrayLike) -> npt.NDArray[np.float32]:
    """A copy of audio features, if they fit the model."""
    shape, values = (mels_of(model), FRAMES), np.asarray(features)
    if values.dtype.kind != "f" or values.shape[1:] != shape or not len(values):
        found = f"{values.dtype} {list(values.shape)}"
        raise ArgumentError(f"the audio features must be floats of shape [batch, {shape[0]}, {shape[1]}]; got {found}")
    if not np.isfinite(values).all():
        raise ArgumentError("the audio features hold NaN or infinity")
    return np.array(values, np.float32, order="C")


def conditionings(model: LoadedModel, features: npt.ArrayLike) -> list[_core.Conditioning]:
    """One for each row of `features`."""
    return [_core.Conditioning(model.core, row[None]) for row in checked_features(model, features)]
