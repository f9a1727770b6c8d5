"""/v1/audio/transcriptions, through OpenAI's client."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

import ortgen as og
from support.damage import damage_header
from support.encoders import make_encoder
from support.fuzzing import check_cases
from support.server import serve
from support.whisper import tone, write_audio


@pytest.fixture(scope="module")
def server(whisper_fp32, tiny_fp32, tmp_path_factory):
    embedder = make_encoder(tmp_path_factory.mktemp("embedder"))
    with serve(tiny_fp32, "--speech-model", whisper_fp32, "--embedding-model", embedder) as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def audio(tmp_path_factory):
    """Over the limit of the other routes' bodies."""
    samples = np.concatenate([tone(hertz, 3, 48000) for hertz in range(200, 2200, 200)])
    return write_audio(tmp_path_factory.mktemp("audio") / "a.wav", samples, 48000).read_bytes()


def test_every_format(server, whisper_fp32, audio):
    def ask(**fields):
        return server.client.audio.transcriptions.create(model="any", file=("a.wav", audio), language="de", **fields)

    expected = og.Transcriber(whisper_fp32, threads=1).transcribe(audio, language="de")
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
        ({"timestamp_granularities": ["word"]}, "must be segment"),
        ({"prompt": "names"}, "prompt is not a supported field"),
    ],
)
def test_bad_requests(server, fields, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        server.client.audio.transcriptions.create(**{"model": "any", "file": ("a.wav", b"")} | fields)


@pytest.mark.parametrize("kind", ["application/json", "multipart/form-data", "multipart/form-data; boundary=x"])
def test_a_body_that_is_no_form(server, kind):
    assert server.fetch("POST", "/v1/audio/transcriptions", b"{}", {"Content-Type": kind})[0] == 400


def test_damaged_forms(server, tmp_path):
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

    assert post(parts)[0] == 200
    check_cases(check, 20)
