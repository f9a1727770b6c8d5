"""`Encoder`: texts in; embeddings, classes or relevance scores out."""

from collections.abc import Iterable
from typing import NamedTuple

from ortgen.loading import ModelSource
from ortgen.tasks.encoding.pooling import Floats
from ortgen.tasks.encoding.runner import EncoderRunner, to_scores


class Classification(NamedTuple):
    """What `Encoder.classify` returns, with a row for each text."""

    labels: list[str]
    """The likeliest class."""
    probabilities: Floats
    """[texts, classes], in the order of `Encoder.classes`."""


class Encoder:
    """Embeds, classifies or reranks texts. Calls are synchronous and safe from any thread.

    `spec` is a folder, an .onnx file or a name on the hub. Its ONNX export runs if it has one, and otherwise its
    checkpoint is converted, once.

    - `threads` defaults to $ONNXRUNTIME_INTRA_OP_NUM_THREADS, then the physical cores available.
    - `spin` lets the threads busy-wait between a run's operators. They sleep between runs either way.
    - `max_length` is the most tokens read of a text, whose end is dropped. The default is the model's own limit.
    - `precision` picks among an export's variants, or is what a checkpoint converts to: "int8" (the default on the
      CPU), "fp32" or "fp16".
    - `device` is as for `Model`. The default is the CPU.
    """

    def __init__(
        self,
        spec: ModelSource,
        *,
        threads: int | None = None,
        spin: bool = True,
        max_length: int | None = None,
        precision: str | None = None,
        device: str | None = None,
    ) -> None:
        self._runner = EncoderRunner(spec, threads, spin, max_length, precision, device)

    def __repr__(self) -> str:
        return f"Encoder({self._runner.id!r})"

    @property
    def id(self) -> str:
        """The model's name: the path or hub name that was given."""
        return self._runner.id

    @property
    def device_type(self) -> str:
        """Where it runs, as for `Model`."""
        return self._runner.model.device_type

    @property
    def max_length(self) -> int:
        """The most tokens read of a text, special ones included."""
        return self._runner.max_length

    @property
    def dimensions(self) -> int | None:
        """The length of an embedding. None for a classifier."""
        return self._runner.dimensions

    @property
    def classes(self) -> tuple[str, ...]:
        """A classifier's labels. Empty for an embedding model."""
        return self._runner.classes

    @property
    def prompts(self) -> dict[str, str]:
        """The prompts that the model's files name, such as {"query": "query: "}."""
        return dict(self._runner.model.prompts.named)

    def embed(self, texts: str | Iterable[str], *, prompt_name: str | None = None, prompt: str | None = None) -> Floats:
        """A float32 array, [texts, dimensions]. A lone string counts as a list of one.

        Before each text goes the one of `prompts` that `prompt_name` names, or `prompt`, or else the model's default.
        """
        self._runner.require_embeddings()
        return self._runner.run(self._runner.tokenize(texts, self._runner.model.prompts.choose(prompt_name, prompt)))

    def rerank(self, query: str, documents: str | Iterable[str]) -> Floats:
        """How well each document answers the query, from 0 to 1: a float32 array, in the order given.

        The model must be a cross-encoder. A pair that is too long loses tokens from its longer text first.
        """
        self._runner.require_scores()
        return to_scores(self._runner.run(self._runner.tokenize_pairs(query, documents)))

    def classify(self, texts: str | Iterable[str]) -> Classification:
        """Each text's likeliest label, and the probability of every class. A lone string counts as a list of one."""
        self._runner.require_classes()
        probabilities = self._runner.run(self._runner.tokenize(texts))
        return Classification([self.classes[best] for best in probabilities.argmax(axis=1)], probabilities)


def runner_of(encoder: Encoder) -> EncoderRunner:
    """What does an encoder's work."""
    return encoder._runner
