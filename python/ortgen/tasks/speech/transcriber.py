"""`Transcriber`: audio in, text out."""

from collections.abc import Callable

from ortgen.loading import ModelSource
from ortgen.media.audio import SAMPLE_RATE, Audio, open_audio
from ortgen.model.audio_features import mels_of
from ortgen.model.loaded import LoadedModel
from ortgen.tasks.speech.transcript import Segment, Transcript
from ortgen.tasks.speech.whisper_tokens import WhisperTokens
from ortgen.tasks.speech.window_decoder import WindowDecoder
from ortgen.tasks.speech.windows import Phrase, follow


class Transcriber:
    """Transcribes and translates speech with a Whisper model. Safe to share between threads.

    The arguments are as for `Model`.
    """

    def __init__(
        self,
        spec: ModelSource,
        *,
        precision: str | None = None,
        threads: int | None = None,
        tuned: bool | None = None,
        device: str | None = None,
        tokenizer: ModelSource | None = None,
    ) -> None:
        self._model = LoadedModel(
            spec,
            precision=precision,
            threads=threads,
            tuned=tuned,
            device=device,
            tokenizer=tokenizer,
            kinds=["speech"],
        )
        mels_of(self._model)
        self._tokens = WhisperTokens(self._model)

    def __repr__(self) -> str:
        return f"Transcriber({self.id!r})"

    @property
    def id(self) -> str:
        """The model's name: the path or hub name that was given."""
        return self._model.id

    def transcribe(
        self,
        audio: Audio,
        *,
        language: str | None = None,
        task: str = "transcribe",
        num_beams: int = 1,
        sample_rate: int | None = None,
        progress: Callable[[float, float | None], None] | None = None,
    ) -> Transcript:
        """The speech in a file, given by path, open or as bytes, or in an array of samples from -1 to 1.

        - `language` is a code such as "de". By default it is detected.
        - `task="translate"` writes English, whatever is spoken.
        - `sample_rate` is an array's, 16000 by default.
        - `progress` is called at the start and after each window, with the seconds done and the total if that is
          known. What it raises ends the call.
        """
        self._tokens.check(language, task)
        decoder = WindowDecoder(self._model, self._tokens, language, task, num_beams)
        spoken: list[Phrase] = []
        seconds = 0.0
        with open_audio(audio, sample_rate) as stream:
            if progress:
                progress(seconds, stream.seconds)
            for phrases, done in follow(stream.chunks, decoder.decode, self._tokens):
                spoken += phrases
                seconds = done / SAMPLE_RATE
                if progress:
                    progress(seconds, stream.seconds)
        segments = [Segment(_seconds(phrase.start), _seconds(phrase.end), phrase.text.strip()) for phrase in spoken]
        return Transcript("".join(phrase.text for phrase in spoken).strip(), decoder.language, segments, seconds)


def model_of(transcriber: Transcriber) -> LoadedModel:
    """What it has loaded."""
    return transcriber._model


def _seconds(samples: int) -> float:
    """Rounded down to a millisecond, so that no time is past the end."""
    return samples * 1000 // SAMPLE_RATE / 1000
