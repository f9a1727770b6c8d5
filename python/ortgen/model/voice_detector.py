"""pyannote's segmentation model, which says for every 17 ms of audio whether anybody speaks."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from ortgen._errors import ModelError
from ortgen.loading import ModelSource, fetched
from ortgen.loading.locate import find_plain_graph
from ortgen.media.audio import Samples
from ortgen.runtime.python_session import cpu_session
from ortgen.sources.files import reject_lfs_pointer
from ortgen.sources.hub_name import HubName

DEFAULT_DETECTOR = "onnx-community/pyannote-segmentation-3.0"
FRAME = 270
"""In samples."""

_INPUT_SAMPLES = 160_000  # The ten seconds that it was trained on.
_INPUT_FRAMES = 589
_MARGIN_FRAMES = 29  # Those at either end have heard too little, and are left to the next block or the last.
_BLOCK = (_INPUT_FRAMES - 2 * _MARGIN_FRAMES) * FRAME
_LEAD = _MARGIN_FRAMES * FRAME + 360  # A frame is made of 990 samples, and stands for the middle ones.
_MAX_THREADS = 8


def is_detector_installed() -> bool:
    """Whether the default one has been downloaded. Uses no network."""
    name = HubName.parse(DEFAULT_DETECTOR)
    return bool(name and fetched.cached_plain_graph(name))


class VoiceDetector:
    """Safe to share between threads."""

    def __init__(self, spec: ModelSource, threads: int) -> None:
        path = find_plain_graph(spec)
        with path.open("rb") as file:
            reject_lfs_pointer(file.read(64), path)
        self._threads = min(threads, _MAX_THREADS)
        try:
            # Its recurrent layers gain little from threads, so each thread takes a block of its own.
            self._session = cpu_session(path, 1)
            shape = self._run(np.zeros(_INPUT_SAMPLES, np.float32)).shape
            if len(shape) != 3 or shape[:2] != (1, _INPUT_FRAMES):
                raise ValueError(f"it gives {list(shape)} for ten seconds, not [1, {_INPUT_FRAMES}, classes]")
        except Exception as error:  # ONNX Runtime's have no common base.
            raise ModelError(f"{path} is not a voice detector like {DEFAULT_DETECTOR}: {error}") from None

    def scan(self, chunks: Iterator[Samples]) -> Iterator[tuple[Samples, NDArray[np.float32]]]:
        """The same audio in blocks, each with the probability of speech in each of its frames."""
        inputs = _with_margins(chunks)
        with ThreadPoolExecutor(self._threads, "ortgen-vad") as pool:
            while group := list(itertools.islice(inputs, self._threads)):
                yield from list(pool.map(self._judge, group))

    def _judge(self, samples: Samples) -> tuple[Samples, NDArray[np.float32]]:
        block = samples[_LEAD : _LEAD + _BLOCK]
        nobody = self._run(np.pad(samples, (0, _INPUT_SAMPLES - len(samples))))[0, _MARGIN_FRAMES:, 0]
        return block, 1 - np.exp(nobody[: -(-len(block) // FRAME)])

    def _run(self, samples: Samples) -> NDArray[np.float32]:
        """[1, frames, classes] of log-probabilities. The first class is nobody, and the rest are sets of speakers."""
        return np.asarray(self._session.run(None, {self._session.get_inputs()[0].name: samples[None, None]})[0])


def _with_margins(chunks: Iterator[Samples]) -> Iterator[Samples]:
    """Each block with what lies around it. The last ones may be short."""
    pending = np.zeros(_LEAD, np.float32)
    for chunk in chunks:
        pending = np.concatenate([pending, chunk])
        while len(pending) >= _INPUT_SAMPLES:
            yield pending[:_INPUT_SAMPLES]
            pending = pending[_BLOCK:]
    yield from (pending[start:] for start in range(0, len(pending) - _LEAD, _BLOCK))
