"""The exceptions that ortgen raises, from Python and from the C++ core alike."""


class ArgumentError(RuntimeError, ValueError):
    """A bad argument, or a call out of order. The object it was raised on is still usable."""


class PromptTooLong(ArgumentError):
    """A prompt that leaves no room for a reply."""


class ModelError(ArgumentError):
    """A model that is missing, damaged or not supported."""


class OrtException(RuntimeError):
    """A failure inside ONNX Runtime."""


class PositionError(ModelError, OrtException):
    """A sequence that is longer than the graph's tables. Programs catch it as either."""
