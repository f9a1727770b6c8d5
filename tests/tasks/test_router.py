"""Router, against NumPy."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest

import ortgen as og
from support import encoders as oracle

ROUTES = {"first": ["w1 w2", "w3"], "second": ["w20 w21 w22"], "third": ["w30", "w31 w5", "w32"]}


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return oracle.make_encoder(tmp_path_factory.mktemp("embedder"))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return oracle.make_encoder(tmp_path_factory.mktemp("classifier"), output="logits")


def test_a_route_scores_as_its_nearest_example(embedder):
    router = og.Router(embedder, routes=ROUTES)
    for text in [*oracle.make_texts(10, longest=4), "w1 w7 " * 300]:
        [vector] = oracle.embeddings([text], max_length=384)
        expected = {name: (oracle.embeddings(examples) @ vector).max() for name, examples in ROUTES.items()}
        decision = router.route(text)
        assert decision.scores == pytest.approx(expected, abs=1e-5)
        assert list(decision.scores) == sorted(expected, key=expected.get, reverse=True)
        assert (decision.label, decision.score) == next(iter(decision.scores.items()))


def test_a_classifier_and_its_threshold(classifier):
    [odds] = np.exp(oracle.logits(["w4 w5"]))
    decision = og.Router(classifier).route("w4 w5")
    assert decision.scores == pytest.approx(dict(zip(oracle.CLASSES, odds / odds.sum(), strict=True)), abs=1e-5)
    assert decision.label == oracle.CLASSES[odds.argmax()]
    assert og.Router(classifier, threshold=decision.score).route("w4 w5") == decision
    below = og.Router(classifier, threshold=decision.score + 1e-6).route("w4 w5")
    assert below == og.Decision(None, decision.score, decision.scores)


def test_admission_surrounds_each_inference_and_may_refuse(embedder):
    events, is_busy = [], False

    @contextlib.contextmanager
    def admission():
        if is_busy:
            raise TimeoutError
        events.append("enter")
        yield
        events.append("exit")

    router = og.Router(embedder, routes=ROUTES, admission=admission)
    is_busy = True
    with pytest.raises(TimeoutError):
        router.route("w3")
    is_busy = False
    assert router.route("w3").label == "first"
    assert events == ["enter", "exit"] * 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs routes"),
        ({"routes": {}}, "at least one name"),
        ({"routes": {"a": []}}, "at least one example"),
        ({"routes": ROUTES, "threshold": 70}, "from -1 to 1, not 70"),
        ({"routes": ROUTES, "threshold": float("nan")}, "not nan"),
        ({"routes": ROUTES, "admission": contextlib.nullcontext()}, "returns a context manager"),
    ],
)
def test_bad_arguments(embedder, options, cause):
    with pytest.raises(og.ArgumentError, match=cause):
        og.Router(embedder, **options)


def test_a_classifier_takes_no_routes(classifier):
    with pytest.raises(og.ArgumentError, match="leave out routes"):
        og.Router(classifier, routes=ROUTES)


def test_its_one_extra_thread_is_onnx_runtimes(embedder):
    program = f"""
import ortgen, psutil
ortgen.Encoder({str(embedder)!r}, threads=1)
before = psutil.Process().num_threads()
router = ortgen.Router({str(embedder)!r}, routes={{"a": ["w1 " * 9000] * 9}})
router.route("w2 " * 9000)
print(psutil.Process().num_threads() - before)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"
