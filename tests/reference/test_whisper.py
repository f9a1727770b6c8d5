"""whisper-tiny on espeak-ng's speech, against transformers and onnxruntime-genai."""

import re
import subprocess

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration, WhisperTokenizerFast
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

import ortgen as og
from ortgen.convert import convert
from ortgen.loading.locate import find_checkpoint
from ortgen.media.audio import open_audio
from ortgen.media.log_mel import log_mel
from ortgen.tasks.speech.languages import language_code
from ortgen.tasks.speech.transcriber import model_of
from support.builder import run_builder
from support.whisper import decode_window, write_audio

NAME = "openai/whisper-tiny"
# whisper-tiny mishears much of what espeak-ng says, but not this.
ENGLISH = "There were many mistakes, and twice they had to start again from the beginning. The answer is simple."
GERMAN = "Guten Morgen, meine Damen und Herren. Das Wetter ist heute sehr schön, und die Kinder spielen im Garten."
PROMPT = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"


def speak(folder, text, voice="en-us"):
    subprocess.run(["espeak-ng", "-v", voice, "-s", "140", "-w", folder / f"{voice}.wav", text], check=True)
    return folder / f"{voice}.wav"


def words(text):
    return re.findall(r"\w+", text.lower())


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """At 16 kHz, so that no library's resampler has a say."""
    folder = tmp_path_factory.mktemp("speech")
    with open_audio(speak(folder, ENGLISH)) as stream:
        return write_audio(folder / "resampled.wav", np.concatenate(list(stream.chunks)))


@pytest.fixture(scope="module")
def samples(recording):
    with open_audio(recording) as stream:
        return np.concatenate(list(stream.chunks))


@pytest.fixture(scope="module")
def fp32(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper-fp32")
    convert(find_checkpoint(NAME), folder, precision="fp32", progress=False)
    return folder


@pytest.fixture(scope="module")
def int8():
    return og.Transcriber(NAME)


@pytest.fixture(scope="module")
def generate(samples):
    """transformers' tokens after the prompt, without the end token."""
    model = WhisperForConditionalGeneration.from_pretrained(find_checkpoint(NAME), dtype=torch.float32)
    features = WhisperFeatureExtractor()(samples, sampling_rate=16000, return_tensors="pt").input_features

    def run(**options):
        tokens = model.generate(features, language="en", force_unique_generate_call=True, **options)[0].tolist()
        return [token for token in tokens if not 50257 <= token <= 50363]

    return run


def loop(api, folder, recording):
    """The program that onnxruntime-genai's users write."""
    model = api.Model(str(folder))
    inputs = model.create_multimodal_processor()([PROMPT], audios=api.Audios.open(str(recording)))
    generator = api.Generator(model, api.GeneratorParams(model))
    generator.set_inputs(inputs)
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0)[4:].tolist()


@pytest.mark.parametrize(("mels", "length"), [(80, 70001), (128, 480000), (80, 479900), (80, 100)])
def test_features(samples, mels, length):
    audio = np.resize(samples[3000:], length)
    expected = WhisperFeatureExtractor(feature_size=mels)(audio, sampling_rate=16000).input_features[0]
    np.testing.assert_allclose(log_mel(audio, mels), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("beams", [1, 3])
def test_fp32_writes_transformers_tokens_and_timestamps(fp32, samples, generate, beams):
    transcriber = og.Transcriber(fp32)
    heard = decode_window(transcriber, samples, "en", num_beams=beams)[0].tokens
    assert heard == generate(return_timestamps=True, num_beams=beams, early_stopping=True)


def test_our_folder_and_the_builders_are_alike(fp32, int8, recording, generate, tmp_path):
    import onnxruntime_genai

    built = tmp_path / "built"
    run_builder(tmp_path, [(find_checkpoint(NAME), built, "fp32", "cpu", [])])
    assert (
        loop(og, fp32, recording)
        == loop(og, built, recording)
        == loop(onnxruntime_genai, fp32, recording)
        == generate()
    )
    # The builder keeps no list of tokens to suppress, so it is worked out from the vocabulary.
    assert og.Transcriber(built)._tokens.suppressed == [token for token in int8._tokens.suppressed if token < 50257]


def test_a_published_optimum_export_runs_whole(samples, generate):
    transcriber = og.Transcriber("Xenova/whisper-tiny", precision="fp32")
    assert model_of(transcriber).tuning_reason.startswith("every layer runs")
    heard = decode_window(transcriber, samples, "en")[0].tokens
    assert heard == generate(return_timestamps=True)


def test_words_start_where_transformers_says(fp32, samples):
    checkpoint = find_checkpoint(NAME)
    model = WhisperForConditionalGeneration.from_pretrained(
        checkpoint, dtype=torch.float32, attn_implementation="eager"
    )
    inputs = WhisperFeatureExtractor()(samples, sampling_rate=16000, return_tensors="pt", return_attention_mask=True)
    theirs = model.generate(**inputs, language="en", return_token_timestamps=True, return_dict_in_generate=True)
    tokens, ends = theirs["sequences"][0].tolist(), theirs["token_timestamps"][0].tolist()
    spelt = WhisperTokenizerFast.from_pretrained(checkpoint).convert_ids_to_tokens(tokens)
    starts = [ends[index - 1] for index, token in enumerate(spelt) if token.startswith("Ġ")]
    heard = og.Transcriber(fp32).transcribe(samples, language="en", word_timestamps=True)
    found = [word for segment in heard.segments for word in segment.words]
    assert [word.text for word in found] == ENGLISH.split()
    assert np.median([abs(word.start - start) for word, start in zip(found, starts, strict=True)]) <= 0.04
    assert 0.5 < np.median([word.probability for word in found]) <= 1


def test_a_prompt_spells_a_name(int8, tmp_path):
    audio = speak(tmp_path, "The answer is simple, said Katherine.")
    for name in ("Kathryn", "Catharine"):
        assert name in int8.transcribe(audio, language="English", prompt=f"This is {name}. Hello, {name}.").text


def test_every_language_has_its_name():
    assert {name: language_code(name) for name in TO_LANGUAGE_CODE} == TO_LANGUAGE_CODE
    assert all(language_code(f"{code}-XX") == code for code in TO_LANGUAGE_CODE.values())


def test_long_audio_loses_and_doubles_nothing(int8, samples):
    transcript = int8.transcribe(np.tile(samples, 11))
    assert transcript.duration > 60
    assert (transcript.language, words(transcript.text)) == ("en", words(ENGLISH) * 11)
    assert transcript.duration - 2 < transcript.segments[-1].end <= transcript.duration


def test_detection_and_translation(int8, tmp_path):
    german = speak(tmp_path, GERMAN, "de")
    heard, translated = int8.transcribe(german), int8.transcribe(german, task="translate")
    assert (heard.language, translated.language) == ("de", "de")
    assert {"und", "and"} & set(words(heard.text)) == {"und"}
    # whisper-tiny makes up most of this translation, and its words change with any rounding. It is always English.
    assert {"und", "die", "the"} & set(words(translated.text)) == {"the"}


@pytest.mark.parametrize("level", [0.002, 0.1])
def test_noise_is_not_speech(int8, level):
    assert int8.transcribe(level * np.random.default_rng(0).standard_normal(10 * 16000)).text == ""
