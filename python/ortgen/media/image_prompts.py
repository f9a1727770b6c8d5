"""Writing images into a prompt's tokens, and finding them there again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ortgen._errors import ArgumentError, ModelError
from ortgen.media.image_formats import ImageFormat
from ortgen.media.images import Picture


@dataclass(frozen=True)
class PromptImages:
    """A prompt's images, and the index of the first placeholder of each of their pieces."""

    pictures: Sequence[Picture] = ()
    starts: Sequence[int] = ()


@dataclass(frozen=True)
class ImageWriter:
    """A model's format, with the ids that its tokenizer has for it."""

    form: ImageFormat
    placeholder_id: int | None
    """What the tokenizer makes of the format's placeholder, if there is one."""
    fed_id: int
    """What stands in the prompt. It differs if the placeholder is outside the model's vocabulary."""

    def split_at_markers(self, text: str, pictures: Sequence[Picture]) -> tuple[list[str], list[Picture]]:
        """The texts around the format's markers, and the picture that each marker means."""
        markers = list(self.form.marker.finditer(text))
        numbers = [int(found.groupdict().get("number", order)) for order, found in enumerate(markers, 1)]
        if len(markers) != len(pictures) or sorted(numbers) != list(range(1, len(pictures) + 1)):
            found = f"{len(markers)} markers and {len(pictures)} images"
            raise ArgumentError(f"the prompt must have one {self.form.marker_example} for each image; got {found}")
        edges = [0, *(edge for found in markers for edge in found.span()), len(text)]
        texts = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        return texts, [pictures[number - 1] for number in numbers]

    def join(self, texts: Sequence[str], pictures: Sequence[Picture]) -> str:
        """The texts with an image between each two. Each run of placeholders is spelt only once."""
        return self.form.placeholder.join(self._around_runs(texts, pictures))

    def encode(
        self, texts: Sequence[str], pictures: Sequence[Picture], encode: Callable[[str], list[int]]
    ) -> tuple[list[int], PromptImages]:
        """The same as tokens, with the runs in full."""
        name, runs = self.form.placeholder, [run for item in pictures for run in self.form.expand(item.size).runs]
        if name and self.placeholder_id is None:
            raise ModelError(f"the tokenizer has no token {name}, which stands for this model's images")
        between: list[list[int]] = []
        for part in [self.join(texts, pictures)] if name else self._around_runs(texts, pictures):
            between.append([])
            for token in encode(part):
                between.append([]) if token == self.placeholder_id else between[-1].append(token)
        if len(between) != len(runs) + 1:
            raise ArgumentError(f"the prompt spells {name} itself, but only an image may stand there")
        tokens, starts = between[0], []
        for run, after in zip(runs, between[1:], strict=True):
            starts.append(len(tokens))
            tokens += [self.fed_id] * run + after
        return tokens, PromptImages(tuple(pictures), starts)

    def find_runs(self, tokens: NDArray[np.integer], runs: Sequence[int]) -> tuple[NDArray[np.integer], list[int]]:
        """For tokens that a processor made: those to feed, and where each run starts. Phi-3's ids are negative."""
        marked = tokens < 0 if self.placeholder_id is None else np.isin(tokens, [self.placeholder_id])
        places, ends = np.flatnonzero(marked), np.cumsum(runs, dtype=int)
        if len(places) != sum(runs):
            raise ArgumentError(f"the images make {sum(runs)} tokens, but input_ids has places for {len(places)}")
        starts = places[ends - runs] if runs else places
        if (places[ends - 1] - starts + 1).tolist() != list(runs):
            raise ArgumentError(f"input_ids must have the images' tokens in unbroken runs of {list(runs)}")
        return np.where(marked, self.fed_id, tokens), starts.tolist()

    def _around_runs(self, texts: Sequence[str], pictures: Sequence[Picture]) -> list[str]:
        around = [texts[0]]
        for picture, after in zip(pictures, texts[1:], strict=True):
            first, *others = self.form.expand(picture.size).texts
            around[-1] += first
            around += [*others[:-1], others[-1] + after]
        return around
