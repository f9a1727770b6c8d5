"""onnxruntime-genai's switches for its own telemetry, so that programs which call them run."""


def disable_telemetry_events() -> None:
    """Does nothing: ortgen has no telemetry."""


def enable_telemetry_events() -> None:
    """Does nothing: ortgen has no telemetry. ONNX Runtime's own follows $ORT_DISABLE_TELEMETRY."""
