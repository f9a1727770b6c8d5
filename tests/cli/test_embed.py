"""`ortgen embed`."""

import json

import numpy as np
import pytest

from support.encoders import embeddings, make_encoder, make_texts


@pytest.fixture
def embedder(tmp_path):
    return make_encoder(tmp_path / "model")


@pytest.mark.parametrize(("texts", "stdin"), [(["w1 w2", "w3"], b""), ([], "w1 w2 \r\n\r\n\ufeffw3".encode("utf-16"))])
def test_prints_json_lines(cli, embedder, texts, stdin):
    status, out, err = cli("embed", embedder, *texts, stdin=stdin)
    lines = [json.loads(line) for line in out.splitlines()]
    assert (status, err, [line["text"] for line in lines]) == (0, "", ["w1 w2", "w3"])
    np.testing.assert_allclose([line["embedding"] for line in lines], embeddings(["w1 w2", "w3"]), atol=1e-5)


def test_a_file_to_an_array(cli, embedder, tmp_path):
    texts = [text for text in make_texts(700, longest=9) if text]
    (tmp_path / "in.txt").write_text("\n".join(texts))
    assert cli("embed", embedder, "-f", "in.txt", "-o", "out.npy", "--max-length", 6)[:2] == (0, "")
    np.testing.assert_allclose(np.load("out.npy"), embeddings(texts, max_length=6), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["w1", "-o", "out.csv"], ".jsonl or .npy"),
        (["w1", "-o", "absent/out.npy"], "no folder absent"),
        (["-o", "in.jsonl"], "standard input holds no text"),
        (["w1", "-f", "in.jsonl"], "not both"),
        (["-f", "in.jsonl", "-o", "in.jsonl"], "would overwrite"),
    ],
)
def test_mistakes(cli, embedder, tmp_path, arguments, cause):
    (tmp_path / "in.jsonl").write_text("w1")
    status, _, err = cli("embed", embedder, *arguments)
    assert (status, cause in err) == (1, True)


def test_serve_refuses_options_for_a_text_model_that_is_absent(cli, embedder):
    status, _, err = cli("serve", "--port", 0, "--embedding-model", embedder, "--device", "cuda")
    assert (status, "--device applies to the text model" in err) == (1, True)
