"""The tasks as the package exports them, with the API's view of their model. Neither folder imports the other."""

import functools

from ortgen.api.handle import wrap
from ortgen.api.model import Model
from ortgen.api.tokenizer import Tokenizer
from ortgen.tasks.speech import transcriber
from ortgen.tasks.text import pipeline


class Pipeline(pipeline.Pipeline):
    __doc__ = pipeline.Pipeline.__doc__
    _handles: tuple[Model, Tokenizer] | None = None

    @property
    def model(self) -> Model:
        """The model. Reading this loads it."""
        return self._wrap()[0]

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer. Reading this loads the model."""
        return self._wrap()[1]

    def _wrap(self) -> tuple[Model, Tokenizer]:
        batcher = pipeline.batcher_of(self)
        self._handles = self._handles or (wrap(Model, batcher.model), wrap(Tokenizer, batcher.tokenizer))
        return self._handles


class Transcriber(transcriber.Transcriber):
    __doc__ = transcriber.Transcriber.__doc__

    @functools.cached_property
    def model(self) -> Model:
        """The model."""
        return wrap(Model, transcriber.model_of(self))
