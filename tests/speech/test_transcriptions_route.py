"""/v1/audio/transcriptions and translations, through OpenAI's client."""

import functools
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import openai
import pytest
from openai.types.audio import TranscriptionVerbose, TranslationVerbose

import ortgen as og
from ortgen.server.routes.audio_form import FIELDS
from support.damage import damage_header
from support.encoders import make_encoder
from support.fuzzing import check_cases
from support.server import serve, wait_until
from support.whisper import tone, write_audio


@pytest.fixture(scope="module")
def server(whisper_fp32, detector, tiny_fp32, tmp_path_factory):
    embedder = make_encoder(tmp_path_factory.mktemp("embedder"))
    with serve(
        tiny_fp32, "--speech-model", whisper_fp32, "--vad-model", detector, "--embedding-model", embedder
    ) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    """Over the limit of the other routes' bodies."""
    samples = np.concatenate([tone(hertz, 3, 48000) for hertz in range(200, 2200, 200)])
    return write_audio(tmp_path_factory.mktemp("audio") / "a.wav", samples, 48000).read_bytes()


@pytest.fixture(scope="module")
def transcribe(whisper_fp32, detector, audio):
    """What the server should say."""
    transcriber = og.Transcriber(whisper_fp32, threads=1, vad_model=detector)
    return functools.partial(transcriber.transcribe, audio, vad=True, word_timestamps=True)


@pytest.fixture(scope="module")
def ask(server, audio):
    return functools.partial(server.client.audio.transcriptions.create, model="any", file=("a.wav", audio))


def test_verbose_json_is_complete(ask, transcribe):
    expected = transcribe(language="de", temperature=0.5)
    reply = ask(language="German", temperature=0.5, response_format="verbose_json", timestamp_granularities=["word"])
    TranscriptionVerbose.model_validate(reply.to_dict(), strict=True)
    assert (reply.text, reply.usage.seconds) == (expected.text, 30)
    same = attrgetter("start", "end", "text", "tokens", "avg_logprob", "no_speech_prob", "temperature")
    assert list(map(same, reply.segments)) == list(map(same, expected.segments))
    assert [one.seek for one in reply.segments] == [round(100 * one.window_start) for one in expected.segments]
    words = [word for segment in expected.segments for word in segment.words]
    assert [og.Word(one.start, one.end, one.word, one.probability) for one in reply.words] == words != []


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"prompt": "Hi.", "keywords": ["Zo", "Al"]}, {"prompt": "Hi. Zo, Al"}),
        ({"chunking_strategy": {"type": "server_vad", "threshold": 1}}, {"vad": og.VadOptions(threshold=1)}),
    ],
)
def test_fields_reach_the_model(ask, transcribe, fields, options):
    assert ask(**fields).text == transcribe(**options).text != ask(chunking_strategy="auto").text


def test_a_server_with_no_detector_refuses_its_settings(whisper_fp32):
    with serve(f"--speech-model={whisper_fp32}", "--no-vad") as server:
        ask = functools.partial(server.client.audio.transcriptions.create, model="any", file=("a.wav", b""))
        assert ask(chunking_strategy="auto").text == ""
        with pytest.raises(openai.BadRequestError, match="start the server with --vad"):
            ask(chunking_strategy={"type": "server_vad", "threshold": 0.9})


def test_a_choice_of_languages(ask):
    others = sorted({"en", "de", "fr"} - {ask().languages[0].code})
    assert ask(languages=others).languages[0].code in others


def test_streaming_and_log_probabilities(ask, transcribe):
    expected, whole = transcribe(), ask(include=["logprobs"])
    *deltas, done = ask(stream=True, include=["logprobs"])
    assert [event.type for event in deltas] == ["transcript.text.delta"] * len(expected.segments)
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text == whole.text == expected.text
    logprobs = [logprob for segment in expected.segments for logprob in segment.logprobs]
    for entries in (whole.logprobs, done.logprobs, [entry for event in deltas for entry in event.logprobs]):
        assert [entry.logprob for entry in entries] == logprobs
    assert [event.text for event in ask(stream=True, file=("a.wav", b""))] == [""]


def test_a_stream_whose_client_leaves_is_stopped(server, ask, tmp_path):
    long = write_audio(tmp_path / "long.wav", np.tile(tone(300, 10, 4000), 300), 4000).read_bytes()
    with ask(stream=True, file=("long.wav", long)) as stream:
        assert next(stream).delta
    wait_until(lambda: server.metric('speech_requests_total{outcome="cancelled"}') == 1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_translations(server, audio, transcribe):
    create = functools.partial(server.client.audio.translations.create, model="any", file=("a.wav", audio), prompt="Zo")
    expected = transcribe(task="translate", prompt="Zo")
    assert create().text == expected.text
    assert create(response_format="vtt") == expected.to_vtt()
    reply = TranslationVerbose.model_validate(create(response_format="verbose_json").to_dict(), strict=True)
    assert reply.language == "english"
    assert [one.avg_logprob for one in reply.segments] == [one.avg_logprob for one in expected.segments] != []


def test_every_format(server, whisper_fp32, ask, transcribe):
    ask, expected = functools.partial(ask, language="de"), transcribe(language="de")
    assert ask(temperature=0).text == expected.text != ""
    assert ask(response_format="text") == expected.text + "\n"
    assert ask(response_format="srt") == expected.to_srt()
    assert ask(response_format="vtt") == expected.to_vtt()
    verbose = ask(response_format="verbose_json", timestamp_granularities=["segment"])
    assert (verbose.language, verbose.duration) == ("de", 30)
    assert [og.Segment(one.start, one.end, one.text) for one in verbose.segments] == expected.segments
    assert str(whisper_fp32) in [model.id for model in server.client.models.list()]
    assert server.fetch("POST", "/v1/completions", {"prompt": "a", "max_tokens": 1})[0] == 200


def test_three_models_answer_together_as_they_do_alone(server, audio):
    client, chat = server.client, {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 30, "temperature": 0}
    requests = [
        lambda: client.audio.transcriptions.create(model="any", file=("a.wav", audio)).text,
        lambda: client.embeddings.create(model="", input="w1 w2").data[0].embedding,
        lambda: client.chat.completions.create(model="any", **chat).choices[0].message.content,
    ]
    alone = [request() for request in requests]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda request: request(), requests * 2)) == alone * 2
    assert all(alone)
    assert len(client.models.list().data) == 3


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"file": ("a.wav", b"These are words, not sound.")}, "is not audio"),
        ({"language": "xx"}, "not 'xx'"),
        ({"response_format": "pdf"}, "response_format must be json or"),
        ({"timestamp_granularities": ["word"]}, "needs response_format=verbose_json"),
        ({"stream": True, "response_format": "srt"}, "needs response_format=json or text"),
        ({"stream": True, "file": ("a.wav", b"These are words, not sound.")}, "is not audio"),
        ({"stream": True, "language": "xx"}, "not 'xx'"),
        ({"temperature": float("nan")}, "from 0 to 1"),
        ({"chunking_strategy": {"type": "server_vad", "prefix_padding_ms": 5001}}, "from 0 to 5000"),
        ({"chunking_strategy": "none"}, "chunking_strategy must be auto"),
        ({"chunking_strategy": {"type": "semantic_vad"}}, "must be server_vad"),
        ({"language": "de", "languages": ["fr"]}, "not both"),
        ({"known_speaker_names": ["agent"]}, "who is speaking"),
        ({"response_format": "diarized_json"}, "who is speaking"),
        ({"extra_body": {"colour": "red"}}, "colour is not a supported field"),
    ],
)
def test_bad_requests(server, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        server.client.audio.transcriptions.create(**{"model": "any", "file": ("a.wav", b"")} | fields)


@pytest.mark.parametrize("kind", ["application/json", "multipart/form-data", "multipart/form-data; boundary=x"])
def test_a_body_that_is_no_form(server, kind):
    assert server.fetch("POST", "/v1/audio/transcriptions", b"{}", {"Content-Type": kind})[0] == 400


def test_fuzzed_forms(server, tmp_path):
    """The `server` fixture fails if anything is logged. The audio is silent, so that the model is seldom run."""
    wav = write_audio(tmp_path / "a.wav", np.zeros(400, np.float32)).read_bytes()
    parts = [(b'"file"; filename="a.wav"', wav), (b'"language"', b"de"), (b'"response_format"', b"srt")]
    parts = [b"--x\r\nContent-Disposition: form-data; name=%s\r\n\r\n%s\r\n" % part for part in parts]

    def post(parts):
        headers = {"Content-Type": "multipart/form-data; boundary=x"}
        return server.fetch("POST", "/v1/audio/transcriptions", b"".join(parts) + b"--x--\r\n", headers)

    def check(rng):
        mutated = rng.choices(parts, k=rng.randint(0, 4)) if rng.random() < 0.2 else list(parts)
        if mutated and rng.random() < 0.6:
            index = rng.randrange(len(mutated))
            mutated[index] = damage_header(mutated[index], rng, 60)
        else:
            mutated = [part.replace(wav, damage_header(wav, rng)) for part in mutated]
        status, text = post(mutated)
        assert status in (200, 400), (mutated, text)
        return status == 200

    assert post(parts)[0] == 200
    check_cases(check, 20, must_work=0.1)


def test_fuzzed_fields(server, tmp_path):
    wav = write_audio(tmp_path / "a.wav", tone(440, 0.1)).read_bytes()
    odd = ["", " ", "0", "0.5", "-1", "nan", "1e400", "de", "é😀", "\0", "<|startoftranscript|>", "word " * 500]

    def check(rng):
        names = rng.choices(list(FIELDS), k=rng.randint(1, 3))
        fields = [(f'"{name}"', rng.choice(FIELDS[name] or odd).encode()) for name in names]
        parts = [('"file"; filename="a.wav"', wav), *fields]
        body = b"".join(
            b"--x\r\nContent-Disposition: form-data; name=%s\r\n\r\n%s\r\n" % (name.encode(), value)
            for name, value in parts
        )
        path = rng.choice(["/v1/audio/transcriptions", "/v1/audio/translations"])
        status, text = server.fetch(
            "POST", path, body + b"--x--\r\n", {"Content-Type": "multipart/form-data; boundary=x"}
        )
        assert status in (200, 400) and "server_error" not in text, (fields, text)
        return status == 200

    check_cases(check, 10, must_work=0.1)
