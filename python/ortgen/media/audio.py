"""Audio of any kind as a stream of mono chunks at 16 kHz."""

import functools
import io
import numbers
import os
import re
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from ortgen._errors import ArgumentError
from ortgen._extras import how_to_install
from ortgen.media.channels import Samples as Samples
from ortgen.media.channels import mix_to_mono
from ortgen.sources.outputs import naming

SAMPLE_RATE = 16_000
Audio = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | NDArray[np.floating[Any]]

_RATES = range(1_000, 768_001)
_CHUNK = 1 << 16
_REFUSED_FORMATS = re.compile(
    # These name other files or addresses, or are scripts. FFmpeg is also allowed no protocol to open one with.
    "concat|hls|dash|webm_dash_manifest|imf|sdp|rtp|rtsp|sap|image2|vobsub|mlv|avisynth|vapoursynth|lavfi|sbg"
    # These have no header, so any bytes would pass for them, at a rate that is only a guess.
    r"|[fsu]\d+(be|le)?|alaw|mulaw|vidc|sln|g72\w+|amrnb|amrwb|aptx\w*|dfpwm|sbc|codec2raw|daud|data"
    "|afc|adp|bmv|kux|mxg|wsd|yop"
    # Pictures.
    r"|\w+pipe"
)
_AMR_FRAME_SECONDS = 0.02


@dataclass(frozen=True)
class AudioStream:
    """Chunks to read once, in order."""

    chunks: Iterator[Samples]
    seconds: float | None
    """As the file's header has it, which may be wrong."""


@contextmanager
def open_audio(audio: Audio, sample_rate: int | None = None) -> Iterator[AudioStream]:
    """A path, a binary file, its bytes, or an array of samples. Raises ArgumentError, then or later, if it is bad."""
    if not isinstance(audio, str | os.PathLike | bytes | bytearray | memoryview) and not _is_binary_file(audio):
        yield _from_array(audio, SAMPLE_RATE if sample_rate is None else sample_rate)
        return
    if sample_rate is not None:
        raise ArgumentError("sample_rate is for an array of samples; a file states its own")
    name = str(audio) if isinstance(audio, str | os.PathLike) else "the data"
    with _open_file(audio) as file, _seekable(file) as source, _from_file(source, name) as stream:
        yield stream


def _is_binary_file(audio: Any) -> bool:
    """By its methods: `tempfile`'s files and many others have no binary class of `io`'s."""
    is_text = isinstance(audio, io.TextIOBase) or isinstance(getattr(audio, "encoding", None), str)
    return not is_text and all(hasattr(audio, name) for name in ("read", "seekable"))


def _open_file(audio: Any) -> AbstractContextManager[BinaryIO]:
    if isinstance(audio, bytes | bytearray | memoryview):
        return io.BytesIO(audio)
    if not isinstance(audio, str | os.PathLike):
        return nullcontext(audio)  # The caller closes it.
    try:
        return Path(audio).open("rb")
    except (OSError, ValueError) as error:
        raise ArgumentError(f"cannot read {audio}: {getattr(error, 'strerror', error)}") from None


@contextmanager
def _seekable(file: BinaryIO) -> Iterator[BinaryIO]:
    """A pipe, or the rest of a file, is copied to disk first, since an M4A file may have its index at the end."""
    if file.seekable() and file.tell() == 0:
        yield file
        return
    # Unbuffered, or closing it would repeat a failed write, with an error that names nothing.
    with tempfile.TemporaryFile(buffering=0) as copy:
        while data := memoryview(file.read(_CHUNK)):
            with naming(Path(tempfile.gettempdir())):
                while data:
                    data = data[copy.write(data) :]
        copy.seek(0)
        yield copy


def _pyav() -> ModuleType:
    try:
        import av
    except ImportError:
        raise ArgumentError(f"audio files and resampling need PyAV: {how_to_install('audio')}") from None
    return av


@functools.cache
def _open_options() -> dict[str, str]:
    """For every format that keeps its audio in its own bytes."""
    av = _pyav()
    names = {name for names in av.formats_available for name in names.split(",")}
    allowed = ",".join(sorted(name for name in names if not _REFUSED_FORMATS.fullmatch(name)))
    return {"format_whitelist": allowed, "protocol_whitelist": "none"}


@contextmanager
def _from_file(file: BinaryIO, name: str) -> Iterator[AudioStream]:
    if not file.read(1):
        yield AudioStream(iter(()), 0.0)
        return
    file.seek(0)
    av = _pyav()
    # Before version 19, which has no such option, PyAV refuses a file whose tags are not UTF-8.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        container = av.open(file, "r", container_options=dict(_open_options()), **lenient)
    except (av.FFmpegError, OSError, ValueError):
        raise _not_audio(name) from None
    with container:
        if not container.streams.audio:
            raise ArgumentError(f"{name} has no audio track")
        tracks = [track for track in container.streams.audio if track.codec_context]
        if not tracks:
            raise ArgumentError(f"{name} has audio in a codec that PyAV cannot decode")
        chunks = _finite(mix_to_mono(_resampled(_frames(container, tracks[0], name)), SAMPLE_RATE), name)
        try:
            yield AudioStream(chunks, container.duration / av.time_base if container.duration else None)
        finally:
            chunks.close()


def _frames(container: Any, track: Any, name: str) -> Iterator[Any]:
    """A packet that does not decode is skipped, as players do: a tag or a cut at the end of a file is one."""
    av = _pyav()
    seconds, failure = 0.0, None
    try:
        for packet in container.demux(track):
            try:
                frames = packet.decode()
            except av.FFmpegError as error:
                frames, failure = _pause_for(packet), error
            for frame in frames:
                seconds += frame.samples / frame.sample_rate
                yield frame
        if failure and not seconds:
            raise failure
    except (av.FFmpegError, OSError, ValueError) as error:
        raise ArgumentError(f"{name} cannot be decoded after {seconds:.1f} s: {error}") from None
    if not seconds and not track.codec_context.sample_rate:  # FFmpeg went by the file's name alone.
        raise _not_audio(name)


def _not_audio(name: str) -> ArgumentError:
    return ArgumentError(f"{name} is not audio that ortgen reads: it may be damaged, a playlist, or without a header")


def _pause_for(packet: Any) -> list[Any]:
    """Phones record a pause as AMR frames of comfort noise, which FFmpeg does not decode. Their time still counts."""
    codec = packet.stream.codec_context
    if not packet.size or not codec.name.startswith("amr"):
        return []
    return [_frame_of(np.zeros(round(_AMR_FRAME_SECONDS * codec.sample_rate), np.float32), codec.sample_rate)]


def _from_array(audio: object, rate: object) -> AudioStream:
    if isinstance(rate, bool) or not isinstance(rate, numbers.Real) or not float(rate).is_integer():
        raise ArgumentError(f"sample_rate must be a whole number, not {rate!r}")
    hertz = _checked_rate(int(float(rate)))
    try:
        samples = np.asarray(audio)
    except ValueError:
        samples = np.asarray(None)
    if samples.dtype.kind != "f" or samples.ndim not in (1, 2):
        found = f"{samples.dtype} of shape {samples.shape}" if samples.ndim else type(audio).__name__
        raise ArgumentError(
            f"audio must be a path, bytes, a binary file, or an array of floats from -1 to 1; got {found}"
        )
    if samples.ndim == 1 or samples.size == 0:
        samples = samples.reshape(-1, 1)
    elif len(samples) < samples.shape[1]:  # The shorter axis holds the channels.
        samples = samples.T
    starts = range(0, len(samples), _CHUNK)
    channels = (samples[at : at + _CHUNK].T.astype(np.float32) for at in starts)
    chunks = _finite(mix_to_mono(channels, hertz), "the audio")
    if hertz == SAMPLE_RATE:
        return AudioStream(chunks, len(samples) / hertz)
    resampled = _resampled(_frame_of(chunk, hertz) for chunk in chunks)
    return AudioStream((chunk[0] for chunk in resampled), len(samples) / hertz)


def _checked_rate(rate: int) -> int:
    if rate not in _RATES:
        raise ArgumentError(f"the sample rate must be from {_RATES[0]} to {_RATES[-1]} Hz, not {rate}")
    return rate


def _frame_of(chunk: Samples, rate: int) -> Any:
    frame = _pyav().AudioFrame.from_ndarray(chunk[None], format="fltp", layout="mono")
    frame.sample_rate = rate
    return frame


def _resampled(frames: Iterable[Any]) -> Iterator[Samples]:
    """Chunks of [channels, samples]. FFmpeg's own mix would change the level and drop some channels."""
    resampler, form = None, None
    for frame in frames:
        # A chained Ogg file may change its form on the way.
        if form != (form := (frame.format.name, frame.layout.name, _checked_rate(frame.sample_rate))):
            yield from _resample(resampler, None)
            resampler = _pyav().AudioResampler(format="flt", rate=SAMPLE_RATE)
        frame.pts = None
        yield from _resample(resampler, frame)
    yield from _resample(resampler, None)


def _resample(resampler: Any, frame: Any) -> Iterator[Samples]:
    """A frame of None flushes the resampler."""
    try:
        results = resampler.resample(frame) if resampler else []
    except (_pyav().FFmpegError, ValueError) as error:
        raise ArgumentError(f"the audio cannot be resampled: {error}") from None
    for result in results:
        channels = result.layout.nb_channels
        samples = np.frombuffer(result.planes[0], np.float32, result.samples * channels)
        yield samples.reshape(-1, channels).T


def _finite(chunks: Iterable[Samples], name: str) -> Generator[Samples, None, None]:
    for chunk in chunks:
        if not np.isfinite(chunk).all():
            raise ArgumentError(f"{name} holds NaN or infinity")
        yield chunk
