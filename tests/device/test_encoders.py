"""Encoder, Router and `ortgen embed` on a device, against the CPU and NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ortgen as og
from ortgen.cli import main
from support import bert
from support import encoders as oracle
from support.checkpoints import make_checkpoint
from support.devices import DEVICE, needs_device
from support.encoders import make_encoder, make_texts, write_modules
from support.seam import bytes_copied

pytestmark = needs_device

TEXTS = make_texts(20)
TOLERANCE = 2e-3  # CUDA multiplies float32 matrices in TF32.


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return make_encoder(tmp_path_factory.mktemp("embedder"))


@pytest.mark.parametrize("layout", [{}, {"mask": False}, {"shape": (4, 64)}], ids=str)
def test_embeddings(tmp_path, layout):
    encoder = og.Encoder(make_encoder(tmp_path, **layout), device=DEVICE)
    assert encoder.device_type.lower() == DEVICE
    assert_allclose(encoder.embed(TEXTS), oracle.embeddings(TEXTS), atol=TOLERANCE)


@pytest.mark.filterwarnings("ignore:WebGPU leaves")
@pytest.mark.parametrize(("precision", "error"), [("fp32", TOLERANCE), (None, 0.02), ("int8", 0.02)])
def test_converted_checkpoints(tmp_path, precision, error):
    embedder, reranker = (
        og.Encoder(bert.make_bert(tmp_path / str(classes), classes), device=DEVICE, precision=precision)
        for classes in (0, 1)
    )
    assert max(map(len, map(oracle.token_ids, TEXTS))) > 32  # Some WebGPU drivers' attention is wrong from there on.
    assert_allclose(embedder.embed(TEXTS), bert.embeddings(TEXTS), atol=error)
    assert_allclose(reranker.rerank("w1", TEXTS), bert.scores("w1", TEXTS), atol=error)


@pytest.mark.filterwarnings("ignore:WebGPU leaves")
def test_a_decoder_embeds(tmp_path):
    write_modules(make_checkpoint(tmp_path), {"pooling_mode": "lasttoken"}, "Normalize")
    precision, error = ("fp32", TOLERANCE) if DEVICE == "webgpu" else ("fp16", 0.02)
    on_cpu, on_device = (og.Encoder(tmp_path, device=device, precision=precision) for device in ("cpu", DEVICE))
    assert_allclose(on_device.embed(TEXTS[:4]), on_cpu.embed(TEXTS[:4]), atol=error)


def test_classes(tmp_path):
    folder = make_encoder(tmp_path, output="logits")
    on_cpu, on_device = (og.Encoder(folder, device=device).classify(TEXTS) for device in ("cpu", DEVICE))
    assert_allclose(on_device.probabilities, on_cpu.probabilities, atol=TOLERANCE)


def test_threads_share_one(embedder):
    encoder = og.Encoder(embedder, device=DEVICE)
    with ThreadPoolExecutor(4) as pool:
        vectors = np.concatenate(list(pool.map(encoder.embed, TEXTS * 3)))
    assert_allclose(vectors, oracle.embeddings(TEXTS * 3), atol=TOLERANCE)


def test_the_router(embedder):
    routes = {"a": TEXTS[:3], "b": TEXTS[3:6]}
    on_cpu, on_device = (og.Router(embedder, routes=routes, device=device) for device in ("cpu", DEVICE))
    assert on_device.route(TEXTS[7]).scores == pytest.approx(on_cpu.route(TEXTS[7]).scores, abs=TOLERANCE)
    assert bytes_copied(lambda: on_device.route(TEXTS[7]))["to_device"] > 0


def test_the_command(embedder, tmp_path):
    command = ["embed", str(embedder), "w1 w2", "w3", "--device", DEVICE, "-o", str(tmp_path / "out.npy")]
    assert bytes_copied(lambda: main(command))["to_device"] > 0
    assert_allclose(np.load(tmp_path / "out.npy"), oracle.embeddings(["w1 w2", "w3"]), atol=TOLERANCE)


def test_a_bad_device_number(embedder):
    with pytest.raises(og.ModelError, match="device 99 does not answer"):
        og.Encoder(embedder, device=f"{DEVICE}:99")
