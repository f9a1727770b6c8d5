"""Whether the kernels cost accuracy: KL divergence from float32, on the tuned path and the stock one."""

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from numpy.typing import NDArray

import ortgen


def log_probabilities(model: ortgen.Model) -> NDArray[np.float64]:
    """[1024, vocabulary], on English prose that ships with Python."""
    generator = ortgen.Generator(model, ortgen.GeneratorParams(model))
    generator.append_tokens(ortgen.Tokenizer(model).encode(" ".join(topics["execmodel"].split()))[:1024])
    logits: NDArray[np.float64] = generator.get_output("logits")[0].astype(np.float64)
    logits -= logits.max(axis=1, keepdims=True)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return logits


def divergence(truth: NDArray[np.float64], model: ortgen.Model) -> float:
    return float((np.exp(truth) * (truth - log_probabilities(model))).sum(axis=1).mean())


def divergences(folder: Path, float32_folder: Path) -> dict[str, float]:
    truth = log_probabilities(ortgen.Model(float32_folder, tuned=False))
    return {path: divergence(truth, ortgen.Model(folder, tuned=path == "tuned")) for path in ("tuned", "stock")}
