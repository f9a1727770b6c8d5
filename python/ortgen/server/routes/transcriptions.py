"""POST /v1/audio/transcriptions."""

import json
import logging
from collections.abc import Callable

from fastapi import APIRouter, Request, Response
from starlette.datastructures import FormData, UploadFile

from ortgen.server import limits
from ortgen.server.errors import ApiError
from ortgen.server.worker import Check, Worker
from ortgen.tasks.speech.transcriber import Transcriber
from ortgen.tasks.speech.transcript import Transcript


def _verbose(transcript: Transcript) -> str:
    segments = [{"id": index, **vars(segment)} for index, segment in enumerate(transcript.segments)]
    return json.dumps({"task": "transcribe", **vars(transcript), "segments": segments})


_FORMATS: dict[str, tuple[str, Callable[[Transcript], str]]] = {
    "json": ("application/json", lambda transcript: json.dumps({"text": transcript.text})),
    "verbose_json": ("application/json", _verbose),
    "text": ("text/plain", lambda transcript: transcript.text + "\n"),
    "srt": ("text/plain", Transcript.to_srt),
    "vtt": ("text/vtt", Transcript.to_vtt),
}
# The values that each field may have; None for any.
_FIELDS: dict[str, tuple[str, ...] | None] = {
    "model": None,
    "language": None,
    "response_format": tuple(_FORMATS),
    "temperature": ("0", "0.0"),
    "timestamp_granularities[]": ("segment",),
    "stream": ("false",),
    # Where OpenAI cuts the audio. Here, Whisper's own timestamps decide.
    "chunking_strategy": None,
    **dict.fromkeys(
        f"chunking_strategy[{name}]" for name in ("type", "prefix_padding_ms", "silence_duration_ms", "threshold")
    ),
}


def create_router(transcriber: Transcriber, worker: Worker) -> APIRouter:
    """The route, answered by `transcriber` on the thread of `worker`."""
    router = APIRouter()
    logging.getLogger("python_multipart").setLevel(logging.ERROR)  # A malformed form is the client's to hear of.

    @router.post("/v1/audio/transcriptions")
    async def transcribe(request: Request) -> Response:
        async with request.form(max_files=1, max_fields=4 * len(_FIELDS)) as form:
            if not isinstance(upload := form.get("file"), UploadFile):
                raise ApiError(400, "file is required: send the audio as multipart/form-data", param="file")
            fields = _read_fields(form)
            audio = await upload.read()
        transcript = await worker.run(lambda check: _transcribe(transcriber, audio, fields.get("language"), check))
        media_type, write = _FORMATS[fields.get("response_format", "json")]
        return Response(write(transcript), media_type=media_type, headers={"X-Content-Type-Options": "nosniff"})

    return router


def _read_fields(form: FormData) -> dict[str, str]:
    """An empty field counts as absent."""
    given = [(name, value) for name, value in form.multi_items() if isinstance(value, str) and value]
    for name, value in given:
        if name not in _FIELDS:
            raise ApiError(400, f"{name} is not a supported field", param=name)
        if (allowed := _FIELDS[name]) and value not in allowed:
            raise ApiError(400, f"{name} must be {' or '.join(allowed)}, not {value!r:.60}", param=name)
    return dict(given)


def _transcribe(transcriber: Transcriber, audio: bytes, language: str | None, check: Check) -> Transcript:
    def watch(done: float, total: float | None) -> None:
        check()
        if max(done, total or 0) > limits.MAX_AUDIO_SECONDS:
            raise ApiError(400, f"the audio is longer than the limit of {limits.MAX_AUDIO_SECONDS} s", param="file")

    return transcriber.transcribe(audio, language=language, progress=watch)
