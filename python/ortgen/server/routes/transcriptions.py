"""POST /v1/audio/transcriptions and /v1/audio/translations."""

import asyncio
import json
import logging
import math
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.datastructures import UploadFile

from ortgen.server import limits, sse
from ortgen.server.errors import ApiError
from ortgen.server.logprobs import name_and_bytes
from ortgen.server.routes.audio_form import AudioForm, read_form
from ortgen.server.worker import Check, Worker
from ortgen.tasks.speech.transcriber import Transcriber, can_align, engine_of
from ortgen.tasks.speech.transcript import Segment, Transcript
from ortgen.tasks.speech.window_decoder import compression_ratio

_FRAMES_PER_SECOND = 100  # The unit of a segment's `seek`.


def create_router(transcriber: Transcriber, worker: Worker, *, vad: bool) -> APIRouter:
    """The routes, answered by `transcriber` on the threads of `worker`."""
    router = APIRouter()
    logging.getLogger("python_multipart").setLevel(logging.ERROR)  # A malformed form is the client's to hear of.

    async def answer(request: Request, task: str) -> Response:
        async with request.form(max_files=1, max_fields=limits.MAX_FORM_FIELDS) as form:
            if not isinstance(upload := form.get("file"), UploadFile):
                raise ApiError(400, "file is required: send the audio as multipart/form-data", param="file")
            job = _Job(transcriber, read_form(form, task, vad=vad), await upload.read())
        return sse.EventStream(job.events(worker)) if job.form.streams else await worker.run(job.reply)

    @router.post("/v1/audio/transcriptions")
    async def transcribe(request: Request) -> Response:
        return await answer(request, "transcribe")

    @router.post("/v1/audio/translations")
    async def translate(request: Request) -> Response:
        return await answer(request, "translate")

    return router


class _Job:
    """One request."""

    def __init__(self, transcriber: Transcriber, form: AudioForm, audio: bytes) -> None:
        self._transcriber, self.form, self._audio = transcriber, form, audio
        self._tokens, self._vocabulary = (
            engine_of(transcriber).tokens,
            engine_of(transcriber).batcher.tokenizer.vocabulary,
        )

    def reply(self, check: Check) -> Response:
        """The whole answer. This runs on the worker's thread, as that of a long file takes a while to write."""
        options, kind = self.form.options, self.form.response_format
        if kind in ("srt", "vtt"):  # Cues are cut where the words are.
            options = options | {"word_timestamps": can_align(self._transcriber)}
        transcript = self._transcribe(options, check)
        forms: dict[str, tuple[str, Callable[[], str]]] = {
            "json": ("application/json", lambda: json.dumps(self._plain(transcript) | _usage(transcript))),
            "verbose_json": ("application/json", lambda: json.dumps(self._verbose(transcript))),
            "text": ("text/plain", lambda: transcript.text + "\n"),
            "srt": ("text/plain", transcript.to_srt),
            "vtt": ("text/vtt", transcript.to_vtt),
        }
        media_type, write = forms[kind]
        return Response(write(), media_type=media_type, headers={"X-Content-Type-Options": "nosniff"})

    async def events(self, worker: Worker) -> AsyncGenerator[str, None]:
        """A delta for each segment, and then the whole text."""
        loop, inbox = asyncio.get_running_loop(), asyncio.Queue[str | None]()

        def send(event: str) -> None:
            loop.call_soon_threadsafe(inbox.put_nowait, event)

        working = asyncio.create_task(worker.run(lambda check: self._stream(check, send)))
        working.add_done_callback(lambda _: inbox.put_nowait(None))
        try:
            while event := await inbox.get():
                yield event
            yield await working
            yield sse.DONE
        finally:
            working.cancel()
            await asyncio.gather(working, return_exceptions=True)

    def _stream(self, check: Check, send: Callable[[str], None]) -> str:
        """Sends the deltas, and returns the last event."""
        is_first = True

        def on_segment(segment: Segment) -> None:
            nonlocal is_first
            delta = "".join(self._tokens.pieces(segment.tokens)).rstrip()  # With the space before it, if it has one.
            event = {"type": "transcript.text.delta", "delta": delta.lstrip() if is_first else delta}
            send(sse.event(event | self._logprobs([segment])))
            is_first = False

        def on_progress() -> None:
            if is_first:  # The request is good, so its headers need not wait for somebody to speak.
                send(sse.KEEP_ALIVE)

        transcript = self._transcribe(self.form.options | {"on_segment": on_segment}, check, on_progress)
        return sse.event({"type": "transcript.text.done", **self._plain(transcript)})

    def _transcribe(
        self, options: dict[str, Any], check: Check, on_progress: Callable[[], None] = lambda: None
    ) -> Transcript:
        def watch(done: float, total: float | None) -> None:
            check()
            if max(done, total or 0) > limits.MAX_AUDIO_SECONDS:
                raise ApiError(400, f"the audio is longer than the limit of {limits.MAX_AUDIO_SECONDS} s", param="file")
            on_progress()

        return self._transcriber.transcribe(self._audio, progress=watch, **options)

    def _plain(self, transcript: Transcript) -> dict[str, Any]:
        languages = [{"code": transcript.language}] if transcript.language else []
        return {"text": transcript.text, "languages": languages, **self._logprobs(transcript.segments)}

    def _logprobs(self, segments: Sequence[Segment]) -> dict[str, Any]:
        if not self.form.has_logprobs:
            return {}
        scored = (pair for segment in segments for pair in zip(segment.tokens, segment.logprobs, strict=True))
        named = ((*name_and_bytes(self._vocabulary, token), logprob) for token, logprob in scored)
        return {"logprobs": [{"token": name, "bytes": data, "logprob": logprob} for name, data, logprob in named]}

    def _verbose(self, transcript: Transcript) -> dict[str, Any]:
        task = self.form.options["task"]
        reply = {
            "task": task,
            "language": "english" if task == "translate" else transcript.language,
            "duration": transcript.duration,
            "text": transcript.text,
            "segments": [_segment(index, segment) for index, segment in enumerate(transcript.segments)],
        }
        if self.form.options["word_timestamps"]:
            reply["words"] = [
                {"word": word.text, "start": word.start, "end": word.end, "probability": word.probability}
                for segment in transcript.segments
                for word in segment.words
            ]
        return reply | _usage(transcript)


def _segment(index: int, segment: Segment) -> dict[str, Any]:
    same = ("start", "end", "text", "tokens", "temperature", "avg_logprob", "no_speech_prob")
    return {
        "id": index,
        "seek": round(segment.window_start * _FRAMES_PER_SECOND),
        **{name: getattr(segment, name) for name in same},
        "compression_ratio": compression_ratio(segment.text),
    }


def _usage(transcript: Transcript) -> dict[str, Any]:
    return {"usage": {"type": "duration", "seconds": math.ceil(transcript.duration)}}
