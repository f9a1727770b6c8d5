"""The form that OpenAI's clients send with audio, read as `Transcriber.transcribe`'s arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import FormData

from ortgen.server.errors import ApiError
from ortgen.tasks.speech.voices import MAX_MIN_SILENCE, MAX_PADDING, VadOptions

# For each of OpenAI's settings: our name for it, its units in one of ours, and our largest value.
_VAD_FIELDS = {
    "chunking_strategy[threshold]": ("threshold", 1, 1),
    "chunking_strategy[silence_duration_ms]": ("min_silence", 1000, MAX_MIN_SILENCE),
    "chunking_strategy[prefix_padding_ms]": ("padding", 1000, MAX_PADDING),
}
# The values that each field may have; None for any. A list's name may end in [].
FIELDS: dict[str, Sequence[str] | None] = {
    **dict.fromkeys(("model", "language", "languages", "prompt", "keywords", "temperature")),
    "response_format": ("json", "verbose_json", "text", "srt", "vtt"),
    "timestamp_granularities": ("segment", "word"),
    "include": ("logprobs",),
    "stream": ("false", "true", "False", "True"),
    "chunking_strategy": ("auto",),
    "chunking_strategy[type]": ("server_vad",),
    **dict.fromkeys(_VAD_FIELDS),
}
_SPEAKER_FIELDS = ("known_speaker_names", "known_speaker_references")


@dataclass(frozen=True)
class AudioForm:
    """What a request asks for."""

    options: dict[str, Any]
    """For `Transcriber.transcribe`."""
    response_format: str
    streams: bool
    has_logprobs: bool


def read_form(form: FormData, task: str, *, vad: bool) -> AudioForm:
    """`vad` says whether the server uses a voice detector."""
    lists = _checked_fields(form)
    last = {name: values[-1] for name, values in lists.items()}
    response_format, streams = last.get("response_format", "json"), last.get("stream", "").lower() == "true"
    has_words = "word" in lists.get("timestamp_granularities", ())
    for name, is_asked, formats in (
        ("timestamp_granularities", has_words, ["verbose_json"]),
        ("stream", streams, ["json", "text"]),
        ("include", "include" in last, ["json"]),
    ):
        if is_asked and response_format not in formats:
            raise ApiError(400, f"this value of {name} needs response_format={' or '.join(formats)}", param=name)
    if "language" in last and "languages" in last:
        raise ApiError(400, "give language or languages, not both", param="languages")
    if not vad and any(name.startswith("chunking_strategy[") for name in last):
        cause = "chunking_strategy=server_vad needs a voice detector: start the server with --vad, or send auto"
        raise ApiError(400, cause, param="chunking_strategy")
    settings = {
        ours: _number(name, last[name], most * units) / units
        for name, (ours, units, most) in _VAD_FIELDS.items()
        if name in last
    }
    options = {
        "task": task,
        "language": last.get("language") or lists.get("languages"),
        # A prompt that is too long keeps its end, so the keywords come last.
        "prompt": f"{last.get('prompt', '')} {', '.join(lists.get('keywords', ()))}",
        "temperature": _number("temperature", last.get("temperature", "0"), 1),
        "word_timestamps": has_words,
        "vad": vad and VadOptions(**settings),
    }
    return AudioForm(options, response_format, streams, "include" in last)


def _checked_fields(form: FormData) -> dict[str, list[str]]:
    """An empty field counts as absent."""
    fields: dict[str, list[str]] = {}
    for sent, value in form.multi_items():
        if not isinstance(value, str) or not value:
            continue
        name = sent.removesuffix("[]")
        if name in _SPEAKER_FIELDS or (name, value) == ("response_format", "diarized_json"):
            raise ApiError(400, f"{name} asks who is speaking, which Whisper cannot tell", param=name)
        if name not in FIELDS:
            raise ApiError(400, f"{name:.60} is not a supported field", param=name[:60])
        if (allowed := FIELDS[name]) and value not in allowed:
            raise ApiError(400, f"{name} must be {' or '.join(allowed)}, not {value!r:.60}", param=name)
        fields.setdefault(name, []).append(value)
    return fields


def _number(name: str, text: str, most: int) -> float:
    try:
        if 0 <= (value := float(text)) <= most:
            return value
    except ValueError:
        pass
    raise ApiError(400, f"{name} must be a number from 0 to {most}, not {text!r:.60}", param=name)
