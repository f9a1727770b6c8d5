"""onnxruntime-genai's classes for kinds of model that ortgen does not run. Programs can name them, but not make one."""

from typing import NoReturn

from ortgen._errors import ModelError

NO_STREAMING = "ortgen does not run streaming speech models (Nemotron, Moonshine); ortgen.Transcriber runs Whisper"
NO_MTP = "ortgen does not run multi-token prediction heads; set_speculative_options drafts by lookup or a smaller model"


class StreamingProcessor:
    """Not supported: every call raises `ModelError`."""

    def __init__(self, model: object) -> None:
        raise ModelError(NO_STREAMING)

    def process(self, audio_chunk: object) -> NoReturn:
        """Raises."""
        raise ModelError(NO_STREAMING)

    def flush(self) -> NoReturn:
        """Raises."""
        raise ModelError(NO_STREAMING)

    def set_option(self, key: str, value: str) -> NoReturn:
        """Raises."""
        raise ModelError(NO_STREAMING)

    def get_option(self, key: str) -> NoReturn:
        """Raises."""
        raise ModelError(NO_STREAMING)


class MtpGenerator:
    """Not supported: every call raises `ModelError`."""

    def __init__(self, main_model: object, mtp_model: object, params: object) -> None:
        raise ModelError(NO_MTP)

    def _refuse(self, *arguments: object) -> NoReturn:
        """Raises."""
        raise ModelError(NO_MTP)

    append_tokens = generate_next_token = get_sequence = get_stats = is_done = reset = _refuse
