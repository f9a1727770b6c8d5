"""ONNX Runtime's own Python session, for the helper graphs that generate nothing."""

import os
from pathlib import Path
from typing import Any


def cpu_session(path: Path, threads: int) -> Any:
    """An `onnxruntime.InferenceSession` whose threads leave the cores to others between its runs."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
