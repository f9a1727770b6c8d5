"""`Transcriber`: audio in, text out."""

import math
import statistics
import threading
from collections.abc import Callable, Sequence

from ortgen._arguments import instance, number_between
from ortgen._errors import ArgumentError, ModelError
from ortgen.loading import ModelSource
from ortgen.media.audio import SAMPLE_RATE, Audio, open_audio
from ortgen.model.loaded import LoadedModel
from ortgen.model.voice_detector import DEFAULT_DETECTOR, VoiceDetector
from ortgen.tasks.speech.alignment import alignment_heads
from ortgen.tasks.speech.phrases import Phrase, TimedWord
from ortgen.tasks.speech.transcript import Segment, Transcript, Word
from ortgen.tasks.speech.voices import VadOptions, Voices
from ortgen.tasks.speech.window_decoder import Decoding, SpeechEngine, WindowDecoder
from ortgen.tasks.speech.windows import follow


class Transcriber:
    """Transcribes and translates speech with a Whisper model. Threads may share one, and then share its passes.

    `vad_model` is the voice detector's hub name, folder or file. It is loaded when a call first asks for it. The other
    arguments are as for `Model`.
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
        vad_model: ModelSource = DEFAULT_DETECTOR,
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
        self._engine = SpeechEngine(self._model)
        self._tokens = self._engine.tokens
        self._vad_model, self._loading = vad_model, threading.Lock()
        self._detector: VoiceDetector | None = None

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
        language: str | Sequence[str] | None = None,
        task: str = "transcribe",
        prompt: str | None = None,
        vad: bool | VadOptions = False,
        word_timestamps: bool = False,
        num_beams: int = 1,
        temperature: float = 0.0,
        sample_rate: int | None = None,
        progress: Callable[[float, float | None], None] | None = None,
        on_segment: Callable[[Segment], None] | None = None,
    ) -> Transcript:
        """The speech in a file, given by path, open or as bytes, or in an array of samples from -1 to 1.

        - `language` is a code, a tag or a name: "de", "de-AT" or "German". By default it is detected, and with a list
          it is detected among those.
        - `task="translate"` writes English, whatever is spoken.
        - `prompt` is text that shows Whisper how to spell names and jargon.
        - `vad` has a voice detector choose what Whisper hears, and keeps each segment on the speech.
        - `word_timestamps` fills each segment's `words`.
        - `sample_rate` is an array's, 16000 by default.
        - `progress` is called at the start and after each window, with the seconds done and the total if that is
          known. `on_segment` is called with each segment as soon as it is known. What either raises ends the call.
        """
        self._tokens.check_task(task)
        if not isinstance(vad, bool | VadOptions):
            raise ArgumentError(f"vad must be True, False or a VadOptions, not {vad!r:.80}")
        heads = self._alignment_heads(required=instance("word_timestamps", word_timestamps, bool))
        aligned = word_timestamps or bool(vad and heads)
        decoding = Decoding(
            languages=self._tokens.codes(language),
            task=task,
            num_beams=num_beams,
            temperature=number_between("temperature", temperature, 0, 1),
            context=self._tokens.context(prompt),
            alignment_heads=heads,
            aligns_all=aligned,
            has_voices=bool(vad),
            streams=on_segment is not None,
        )
        voices = Voices(VadOptions() if vad is True else vad, aligned=aligned) if vad else None
        text, segments, seconds = [], [], 0.0
        with WindowDecoder(self._engine, decoding) as decoder, open_audio(audio, sample_rate) as stream:
            chunks = voices.join(detector_of(self).scan(stream.chunks)) if voices else stream.chunks
            if progress:
                progress(seconds, stream.seconds)
            for phrases, done in follow(chunks, decoder, self._tokens, voices):
                for phrase in phrases:
                    text.append(phrase.text)
                    segments.append(_segment(phrase, with_words=word_timestamps))
                    if on_segment:
                        on_segment(segments[-1])
                seconds = done / SAMPLE_RATE
                if progress:
                    progress(seconds, stream.seconds)
        spoken = decoder.language if segments or isinstance(language, str) else None
        return Transcript("".join(text).strip(), spoken, segments, seconds)

    def _alignment_heads(self, *, required: bool) -> list[tuple[int, int]]:
        try:
            if not self._model.is_exact:  # Only our own kernels show the weights of cross-attention.
                raise ArgumentError(
                    f"word timestamps need a decoder that runs whole on ortgen's CPU kernels, which that of {self.id} "
                    f"does not ({self._model.tuning_reason}). Load a checkpoint such as openai/whisper-base on the CPU"
                )
            return alignment_heads(self._model, self._tokens.alignment_heads)
        except (ArgumentError, ModelError):
            if required:
                raise
            return []


def model_of(transcriber: Transcriber) -> LoadedModel:
    """What it has loaded."""
    return transcriber._model


def engine_of(transcriber: Transcriber) -> SpeechEngine:
    """What its calls share."""
    return transcriber._engine


def can_align(transcriber: Transcriber) -> bool:
    """Whether it has word timestamps."""
    return bool(transcriber._alignment_heads(required=False))


def detector_of(transcriber: Transcriber) -> VoiceDetector:
    """Its voice detector, which is downloaded and loaded if need be."""
    with transcriber._loading:
        if not transcriber._detector:
            transcriber._detector = VoiceDetector(transcriber._vad_model, transcriber._model.spec.session.threads)
        return transcriber._detector


def _segment(phrase: Phrase, *, with_words: bool) -> Segment:
    logprobs = [logprob for word in phrase.words for logprob in word.logprobs]
    return Segment(
        _seconds(phrase.start),
        _seconds(phrase.end),
        phrase.text.strip(),
        words=[_word(word) for word in phrase.words] if with_words else [],
        avg_logprob=statistics.fmean(logprobs),
        no_speech_prob=phrase.source.no_speech_prob,
        tokens=[token for word in phrase.words for token in word.tokens],
        logprobs=logprobs,
        temperature=phrase.source.temperature,
        window_start=_seconds(phrase.seek),
    )


def _word(word: TimedWord) -> Word:
    probability = statistics.fmean(map(math.exp, word.logprobs))
    return Word(_seconds(word.start), _seconds(word.end), word.text.strip(), probability)


def _seconds(samples: int) -> float:
    """Rounded down to a millisecond, so that no time is past the end."""
    return samples * 1000 // SAMPLE_RATE / 1000
