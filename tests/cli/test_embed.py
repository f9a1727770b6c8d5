"""`ortgen embed`."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.checkpoints import make_checkpoint
from support.encoders import embeddings, make_encoder, make_texts, write_modules
from support.system import needs_fifo, needs_symlinks


@pytest.fixture
def embedder(tmp_path):
    return make_encoder(tmp_path / "model")


@pytest.mark.parametrize(("texts", "stdin"), [(["w1 w2", "w3"], b""), ([], "w1 w2 \r\n\r\n\ufeffw3".encode("utf-16"))])
def test_prints_json_lines(cli, embedder, texts, stdin):
    status, out, err = cli("embed", embedder, *texts, stdin=stdin)
    lines = [json.loads(line) for line in out.splitlines()]
    assert (status, err, [line["text"] for line in lines]) == (0, "", ["w1 w2", "w3"])
    np.testing.assert_allclose([line["embedding"] for line in lines], embeddings(["w1 w2", "w3"]), atol=1e-5)


@pytest.mark.parametrize("option", ["--prompt-name=query", "--prompt=w9 "])
def test_a_prompt(cli, embedder, option):
    (embedder / "config_sentence_transformers.json").write_text(json.dumps({"prompts": {"query": "w9 "}}))
    line = json.loads(cli("embed", embedder, "w1", option)[1])
    np.testing.assert_allclose([line["embedding"]], embeddings(["w9 w1"]), atol=1e-5)


def test_a_file_to_an_array(cli, embedder, tmp_path):
    texts = [text for text in make_texts(700, longest=9) if text]
    (tmp_path / "in.txt").write_text("\n".join(texts), encoding="utf-8")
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
    status, _, err = cli("serve", "--port", 0, "--embedding-model", embedder, "--precision", "int8")
    assert (status, "--precision applies to the text model" in err) == (1, True)
    status, _, err = cli("serve", "--port", 0, "--speech-model", "any", "--device", "cuda")
    assert (status, "--device applies to the text model" in err) == (1, True)


def test_serve_has_a_precision_for_its_encoders(cli, embedder):
    serve = ("serve", "--port", 0)
    assert "use --encoder-precision" in cli(*serve, "--rerank-model", embedder, "--precision", "int8")[2]
    assert "none was given" in cli(*serve, embedder, "--encoder-precision", "int8")[2]
    for option in ("--embedding-model", "--rerank-model"):
        assert "has no int8 model" in cli(*serve, option, embedder, "--encoder-precision", "int8")[2]


def test_the_device_reaches_the_embedding_model(cli, embedder):
    for command in (["serve", "--port", 0, "--embedding-model", embedder], ["embed", embedder, "w1"]):
        status, _, err = cli(*command, "--device", "dml")
        assert (status, "cannot run on Dml" in err) == (1, True)


@pytest.mark.parametrize("name", ["old.npy", "old.jsonl"])
def test_a_full_disk_keeps_the_old_file(cli_on_full_disk, embedder, name):
    Path(name).write_text("old")
    result = cli_on_full_disk(200, "embed", embedder, *["w1"] * 300, "-o", name)
    assert (result, Path(name).read_text(encoding="utf-8")) == ((1, f"ortgen: error: {name}: File too large\n"), "old")
    assert sorted(path.name for path in Path().iterdir()) == ["model", name]


@needs_symlinks
def test_an_output_keeps_its_link_and_its_mode(cli, embedder):
    Path("real").write_text("old")
    Path("real").chmod(0o640)
    mode = Path("real").stat().st_mode  # Windows keeps only whether it can be written.
    Path("link.npy").symlink_to("real")
    assert cli("embed", embedder, "w1", "-o", "link.npy")[0] == cli("embed", embedder, "w1", "-o", "new.npy")[0] == 0
    np.testing.assert_allclose(np.load("real"), embeddings(["w1"]), atol=1e-5)
    assert (Path("link.npy").is_symlink(), Path("real").stat().st_mode) == (True, mode)
    assert Path("new.npy").stat().st_mode == Path("stdin").stat().st_mode  # As the umask has it.


@needs_fifo
def test_an_output_may_be_a_named_pipe(cli, embedder):
    os.mkfifo(pipe := Path("pipe.jsonl"))
    with ThreadPoolExecutor(1) as reader:
        received = reader.submit(pipe.read_text)
        assert cli("embed", embedder, "w1", "-o", pipe)[0] == 0
    assert (json.loads(received.result())["text"], pipe.is_fifo()) == ("w1", True)


def test_an_embedding_of_nan_is_null(cli, embedder):
    model = onnx.load(embedder / "model.onnx")
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.full(tensor.dims, np.nan, np.float32), tensor.name))
    onnx.save(model, embedder / "model.onnx")
    _, out, err = cli("embed", embedder, "w1")
    assert (json.loads(out), "NaN or infinity for 1 of 1" in err) == ({"text": "w1", "embedding": None}, True)


def test_convert_says_how_to_make_a_text_model_embed(cli, tmp_path):
    write_modules(make_checkpoint(tmp_path / "both"), {"pooling_mode": "lasttoken"})
    command = ("convert", "both", "-o", "out", "--precision", "fp32")
    assert "--as-encoder" in cli(*command)[2]
    assert "is a text model" in cli("embed", "out", "Hello")[2]
    assert "--as-encoder" not in cli(*command, "--as-encoder")[2]
    assert json.loads(cli("embed", "out", "Hello")[1])["embedding"]


def test_pull_takes_a_decoder_with_its_head_for_a_text_model(cli, tmp_path):
    write_modules(make_checkpoint(tmp_path / "both"), {"pooling_mode": "lasttoken"})
    status, out, _ = cli("pull", "both", "--precision", "fp32")
    assert (status, Path(out.strip(), "genai_config.json").exists()) == (0, True)
