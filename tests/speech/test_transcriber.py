"""Transcriber on a random Whisper, whose words mean nothing but must follow the rules."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ortgen as og
from ortgen.cli import main
from ortgen.media.log_mel import log_mel
from ortgen.tasks.speech.transcriber import engine_of
from ortgen.tasks.speech.window_decoder import Decoding, WindowDecoder
from support.whisper import (
    END,
    FIRST_TIMESTAMP,
    LANGUAGES,
    RATE,
    START,
    SUPPRESSED,
    TOKEN,
    decode_window,
    logged_inputs,
    tone,
    write_audio,
)

SOUND = np.concatenate([tone(hertz, 3) for hertz in range(200, 2200, 200)])


@pytest.fixture(scope="module")
def transcriber(whisper_fp32, detector):
    return og.Transcriber(whisper_fp32, threads=1, vad_model=detector)


def allowed_after(generated):
    """Whisper's rules as a grammar: (timestamp, text, a later timestamp) any number of times."""
    text = [token for token in range(END + 1) if token not in SUPPRESSED]
    times = [token for token in generated if token >= FIRST_TIMESTAMP]
    if not generated:
        return [*range(FIRST_TIMESTAMP, FIRST_TIMESTAMP + 51)]
    if len(times) % 2 == 0:
        return [END, *range(times[-1], FIRST_TIMESTAMP + 1501)]
    if generated[-1] == times[-1]:  # Only a segment that opens in the last second may be left without text.
        return text[:-1] if len(generated) > 1 and times[-1] < FIRST_TIMESTAMP + 1450 else text
    return [*text, *range(times[-1] + 1, FIRST_TIMESTAMP + 1501)]


def rules(logits, generated):
    kept = np.full_like(logits, -np.inf)
    kept[allowed_after(generated)] = logits[allowed_after(generated)]
    if np.logaddexp.reduce(kept[FIRST_TIMESTAMP:]) > kept[:FIRST_TIMESTAMP].max():
        kept[:FIRST_TIMESTAMP] = -np.inf
    return kept


@pytest.mark.parametrize(("language", "task"), [(None, "transcribe"), ("de", "translate"), ("fr", "transcribe")])
def test_a_window_gets_the_oracles_language_and_tokens(transcriber, whisper, language, task):
    encoded = whisper.oracle.encode(log_mel(SOUND, 80))
    opening = whisper.oracle.logits(encoded, [START])[0]
    spoken = language or max(LANGUAGES, key=lambda code: opening[TOKEN[code]])
    expected = whisper.oracle.greedy(encoded, [START, TOKEN[spoken], TOKEN[task]], 3 + 24, rules)[3:]
    decoded, detected = decode_window(transcriber, SOUND, language, task=task)
    assert (decoded.tokens, detected) == (expected, spoken)
    assert decoded.no_speech_prob == pytest.approx(np.exp(log_softmax(opening)[TOKEN["nospeech"]]), rel=1e-3)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"temperature": 0.7}], ids=str)
def test_each_token_has_the_oracles_log_probability(transcriber, whisper, options):
    decoded, _ = decode_window(transcriber, SOUND, "en", **options)
    prompt = [START, TOKEN["en"], TOKEN["transcribe"]]
    rows = log_softmax(whisper.oracle.logits(whisper.oracle.encode(log_mel(SOUND, 80)), prompt + decoded.tokens))
    np.testing.assert_allclose(
        decoded.logprobs, [rows[at, token] for at, token in enumerate(decoded.tokens, 2)], atol=1e-3
    )
    assert decoded.temperature == options.get("temperature", 0)
    assert (decoded.tokens == decode_window(transcriber, SOUND, "en")[0].tokens) == (not options)


def test_a_segments_confidence_is_that_of_its_own_tokens(transcriber):
    decoded, _ = decode_window(transcriber, SOUND, "en")
    first = transcriber.transcribe(SOUND, language="en").segments[0]
    own = slice(1, 1 + len(first.tokens))
    assert (first.tokens, first.no_speech_prob) == (decoded.tokens[own], decoded.no_speech_prob)
    assert first.avg_logprob == pytest.approx(np.mean(decoded.logprobs[own]))


@pytest.mark.parametrize(("opens_at", "may_end"), [(99, False), (100, True)])
def test_a_segment_that_opens_in_time_is_written_out(transcriber, opens_at, may_end):
    model, tokens = engine_of(transcriber).model, engine_of(transcriber).tokens
    params = model.new_params()
    for processor in tokens.processors(finish_before=100):
        params.add_processor(processor)
    generator = og._core.Generator(model.core, params)
    generator.set_conditionings([og._core.Conditioning(model.core, log_mel(SOUND, 80)[None])])
    generator.append_tokens([START])
    for wanted in (FIRST_TIMESTAMP, 1, FIRST_TIMESTAMP + 50, FIRST_TIMESTAMP + opens_at, END):
        generator.set_logits(np.float32(100) * (np.arange(model.spec.vocab_size) == wanted)[None, None])
        generator.generate_next_token()
    assert generator.is_done() == may_end


@pytest.mark.parametrize("prompt", ["Zoë", "a<|en|>b", "<|endoftext|>", "word " * 100_000 + "the end"], ids=len)
def test_a_prompt_comes_before_the_start_token_as_text(transcriber, whisper, prompt):
    tokens = engine_of(transcriber).tokens
    opening, *text = context = tokens.context(prompt)
    assert (opening, tokens.text(text)) == (TOKEN["startofprev"], f" {prompt}"[-20:])
    whole = [*context, START, TOKEN["en"], TOKEN["transcribe"]]
    first = transcriber.transcribe(SOUND, language="en", prompt=prompt).segments[0]
    opened = [*whole, FIRST_TIMESTAMP + round(50 * first.start)]
    expected = log_softmax(whisper.oracle.logits(whisper.oracle.encode(log_mel(SOUND, 80)), opened)[-1])
    assert first.logprobs[0] == pytest.approx(expected[first.tokens[0]], abs=1e-4)


@pytest.mark.parametrize("given", ["DE", "de-AT", "de_DE.UTF-8", "German", " german ", ["de-CH"]], ids=str)
def test_a_language_has_many_names(transcriber, given):
    assert transcriber.transcribe(SOUND[: 3 * RATE], language=given).language == "de"


def test_a_language_is_detected_among_those_given(transcriber):
    others = sorted({*LANGUAGES} - {transcriber.transcribe(SOUND).language})
    assert transcriber.transcribe(SOUND, language=others).language in others


def test_beams_follow_the_rules(transcriber):
    tokens = decode_window(transcriber, SOUND, "en", num_beams=4)[0].tokens
    assert len(tokens) > 3
    assert all(token in allowed_after(tokens[:index]) for index, token in enumerate(tokens))


@pytest.mark.parametrize("options", [{}, {"word_timestamps": True}, {"vad": True, "word_timestamps": True}], ids=len)
@pytest.mark.parametrize("seconds", [0.01, 0.5, 30, 70.0005])
def test_segments_are_in_order_and_inside_the_audio(transcriber, seconds, options):
    audio, calls, streamed = np.resize(SOUND, round(seconds * RATE)), [], []
    transcript = transcriber.transcribe(
        audio, progress=lambda *call: calls.append(call), on_segment=streamed.append, **options
    )
    assert streamed == transcript.segments
    for segment in transcript.segments:
        assert "".join("".join(word.text for word in segment.words).split()) == "".join(segment.text.split()) * bool(
            options
        )
        inner = [segment.start, *(time for word in segment.words for time in (word.start, word.end)), segment.end]
        assert inner == sorted(inner)
    times = [0, *(time for segment in transcript.segments for time in (segment.start, segment.end)), seconds]
    assert times == sorted(times)
    assert transcript.segments or seconds < 1
    assert transcript.text.replace(" ", "") == "".join(s.text for s in transcript.segments).replace(" ", "")
    assert (transcript.duration, calls[0], calls[-1]) == (seconds, (0, seconds), (seconds, seconds))


@pytest.mark.parametrize("audio", [b"", np.zeros(0), np.zeros(1), np.zeros(40 * RATE), np.full(RATE, 0.1)], ids=len)
def test_silence_gives_no_text(transcriber, audio):
    assert transcriber.transcribe(audio) == og.Transcript("", None, [], len(audio) / RATE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "xx"}, r"\(de, en, fr\), not 'xx'"),
        ({"task": "sing"}, "not 'sing'"),
        ({"num_beams": 0}, "num_beams"),
        ({"language": ["de", "Klingon"]}, "not 'Klingon'"),
        ({"language": 7}, "language must be a str"),
        ({"prompt": b"names"}, "prompt must be a str"),
        ({"vad": "no"}, "vad must be"),
        ({"word_timestamps": "no"}, "word_timestamps must be"),
        ({"temperature": float("nan")}, "from 0 to 1"),
        ({"temperature": 0.5, "num_beams": 2}, "needs num_beams=1"),
    ],
)
def test_bad_options(transcriber, options, message):
    with pytest.raises(og.ArgumentError, match=message):
        transcriber.transcribe(b"", **options)


def test_word_timestamps_change_no_text(transcriber):
    audio = np.resize(SOUND, 100 * RATE)
    plain, timed = (transcriber.transcribe(audio, word_timestamps=words).segments for words in (False, True))
    assert [one.tokens for one in plain] == [one.tokens for one in timed] != []


def test_threads_share_a_transcriber(transcriber):
    def run(clip):
        return transcriber.transcribe(clip, vad=True, word_timestamps=True).to_json()

    clips = [np.roll(SOUND, shift * RATE) for shift in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, clips)) == [run(clip) for clip in clips]


def passes_of(action):
    return logged_inputs(action).count("position_ids")


def test_the_windows_of_a_recording_share_passes_and_change_nothing(transcriber, monkeypatch):
    def run():
        results.append(transcriber.transcribe(np.tile(SOUND, 3), word_timestamps=True).to_json())

    results = []
    shared = passes_of(run)
    monkeypatch.setattr(engine_of(transcriber), "max_windows", 1)
    assert shared < 0.75 * passes_of(run)
    assert results[0] == results[1]


def test_recordings_share_passes(transcriber):
    engine = engine_of(transcriber)
    with WindowDecoder(engine, Decoding(["en"])) as one, WindowDecoder(engine, Decoding(["de"])) as other:
        first, second = one.begin(SOUND), other.begin(SOUND)
        assert passes_of(lambda: (one.finish(first), other.finish(second))) == 24


def test_a_call_that_is_ended_leaves_no_work_behind(transcriber):
    alone = passes_of(lambda: transcriber.transcribe(SOUND))
    with pytest.raises(ZeroDivisionError):
        transcriber.transcribe(np.tile(SOUND, 3), progress=lambda done, _: 1 / (not done))
    assert passes_of(lambda: transcriber.transcribe(SOUND)) == alone
    assert engine_of(transcriber).batcher.is_idle()
    assert not engine_of(transcriber).decoders


def test_a_speech_model_is_not_served_as_text(whisper_fp32, capsys):
    with pytest.raises(og.ArgumentError, match="is a speech model"):
        og.Pipeline(whisper_fp32, threads=1).model  # noqa: B018
    assert main(["serve", str(whisper_fp32), "--port", "0", "--threads", "1"]) == 1
    assert "--speech-model" in capsys.readouterr().err


PEAKS = """
import re, sys
import ortgen as og, psutil
def peak_kib():
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset // 1024
    with open("/proc/self/status") as status:  # Not ru_maxrss, which starts from the parent's.
        return re.search(r"VmHWM:\\s*(\\d+)", status.read())[1]
transcriber = og.Transcriber(sys.argv[1], threads=1)
for path in sys.argv[2:]:
    print(transcriber.transcribe(path).segments[-1].end, peak_kib())
"""


@pytest.mark.skipif(sys.platform == "darwin", reason="needs the peak that Linux and Windows report")
@pytest.mark.skipif("ORTGEN_SANITIZED" in os.environ, reason="a sanitizer holds on to freed memory")
def test_memory_does_not_grow_with_the_audio(whisper_fp32, tmp_path):
    # Both have more windows than are ever under way at once. Windows's heap takes longer to stop fragmenting.
    short, long = (28, 72) if sys.platform == "win32" else (10, 28)
    paths = [write_audio(tmp_path / f"{count}.wav", np.tile(SOUND, count)) for count in (short, long)]
    # With a fixed threshold glibc unmaps each large array when it is freed, so the peak does not hang on fragmentation.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", PEAKS, whisper_fp32, *paths], env=environment, text=True)
    _, short_kib, last_word_seconds, long_kib = map(float, printed.split())
    assert short_kib > 0
    assert last_word_seconds > (long - short) * 30  # The model ran, and not only at the start.
    # A window's cross-attention cache takes 750 KiB, its features and samples more.
    assert long_kib - short_kib < (long - short) * 750 / 2


def test_a_window_that_the_engine_refuses_raises_the_cause(transcriber):
    decoding = Decoding(["en"], context=[0] * 1000)
    with (
        pytest.raises(og.ArgumentError, match="the prompt has 1003 tokens"),
        WindowDecoder(engine_of(transcriber), decoding) as decoder,
    ):
        decoder.begin(SOUND)
