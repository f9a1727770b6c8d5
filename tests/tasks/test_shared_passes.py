"""Callers that share an encoder's passes. Each test holds the first pass until the other callers are waiting."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_allclose

import ortgen as og
from ortgen.model.encoders.tokenizer import Row
from ortgen.tasks.encoding.encoder import runner_of
from ortgen.tasks.encoding.shared_passes import SharedPasses
from support.encoders import embeddings, make_encoder, make_texts


@pytest.fixture
def runner(tmp_path):
    return runner_of(og.Encoder(make_encoder(tmp_path), threads=1))


def run_together(runner, first, others, first_check=lambda: None):
    """Each caller's future, and the number of passes."""
    started, waiting, count = threading.Event(), threading.Semaphore(0), [0]

    def on_pass():
        count[0] += 1
        if not started.is_set():
            started.set()
            for _ in others:
                assert waiting.acquire(timeout=60)

    passes = SharedPasses(runner, on_pass)
    with ThreadPoolExecutor(1 + len(others)) as pool:
        futures = [pool.submit(passes.run, first, first_check)]
        assert started.wait(60)
        futures += [pool.submit(passes.run, rows, waiting.release) for rows in others]
    return futures, count[0]


def test_callers_that_wait_go_in_one_pass(runner):
    texts = make_texts(9, longest=20)
    first, *others = (runner.tokenize(text) for text in texts)
    futures, passes = run_together(runner, first, others)
    assert_allclose([future.result()[0] for future in futures], embeddings(texts), atol=1e-5)
    assert passes == 2


def test_a_short_call_does_not_wait_for_a_long_one_which_can_give_up(runner):
    checks = iter(range(2))  # Enough for two passes.
    futures, passes = run_together(runner, runner.tokenize(make_texts(300)), [runner.tokenize("w5")], checks.__next__)
    assert_allclose(futures[1].result(), embeddings(["w5"]), atol=1e-5)
    assert isinstance(futures[0].exception(), StopIteration) and passes <= 3


def test_a_bad_row_fails_only_its_own_call(runner):
    futures, _ = run_together(runner, runner.tokenize("w1"), [[Row([1, 9000, 2])], runner.tokenize("w5")])
    assert isinstance(futures[1].exception(), og.OrtException)
    assert_allclose(futures[2].result(), embeddings(["w5"]), atol=1e-5)
