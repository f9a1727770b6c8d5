"""Runs a folder's graph with ONNX Runtime's Python API alone, with none of ortgen in the way."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest


def skip_on_old_runtime(fault):
    """For a graph on which ONNX Runtime 1.26 is no oracle, and 1.32 is. `fault` says what the old one does."""
    if fault and tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32):
        pytest.skip(f"ONNX Runtime {onnxruntime.__version__} is no oracle: 1.26 {fault}")


class PlainOrt:
    """A model folder with a genai_config.json and separate key and value caches."""

    def __init__(self, folder):
        self._decoder = json.loads((Path(folder) / "genai_config.json").read_text())["model"]["decoder"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.add_session_config_entry("mlas.disable_kleidiai", "1")  # Arm's library rounds more coarsely.
        path = Path(folder) / self._decoder["filename"]
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def logits(self, tokens, prefill=None):
        """[len(tokens), vocabulary]. The first `prefill` tokens (all, by default) go in at once, the rest singly."""
        inputs = {value.name: value for value in self._session.get_inputs()}
        past_names = [name for name in inputs if name.startswith("past")]
        outputs = ["logits", *("present" + name[name.index(".") :] for name in past_names)]
        cache, rows, start = [self._blank(inputs[name]) for name in past_names], [], 0
        for end in range(prefill or len(tokens), len(tokens) + 1):
            feed = {"input_ids": tokens[start:end], "attention_mask": [1] * end, "position_ids": range(start, end)}
            feed = {name: np.array([values], np.int64) for name, values in feed.items() if name in inputs}
            logits, *cache = self._session.run(outputs, feed | dict(zip(past_names, cache, strict=True)))
            rows.append(logits[0])
            start = end
        return np.concatenate(rows).astype(np.float32)

    def _blank(self, past):
        """An empty cache, or a state of zeros."""
        empty = (1, self._decoder["num_key_value_heads"], 0, self._decoder["head_size"])
        shape = [size if isinstance(size, int) else empty[axis] for axis, size in enumerate(past.shape)]
        return np.zeros(shape, np.float16 if "float16" in past.type else np.float32)
