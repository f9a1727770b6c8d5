"""The programs in examples/ run, on the tiny model."""

import re
import runpy
import sys
from pathlib import Path

import pytest

from support.encoders import make_encoder
from support.server import serve

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, argument):
        monkeypatch.setenv("ONNXRUNTIME_INTRA_OP_NUM_THREADS", "1")
        monkeypatch.setattr(sys, "argv", [name, str(argument)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "name, pattern",
    [
        ("early_loop.py", "The capital of France is.+Once upon a time, there was."),
        ("chat.py", r"\(0 of \d+ prompt.*\([1-9]\d* of \d+ prompt"),
        ("scoring.py", r"( *-\d+\.\d\d  [\w ]+\.\n){3}"),
        ("json_output.py", r"{'name': .*, 'age': \d+}"),
    ],
)
def test_example(run_example, tiny_fp32, name, pattern):
    assert re.search(pattern, run_example(name, tiny_fp32), re.S)


def test_routing(run_example, tmp_path):
    assert re.fullmatch(
        r"((billing|support|nobody) +-?\d\.\d\d  .+\n){3}", run_example("routing.py", make_encoder(tmp_path))
    )


def test_the_loop_and_the_client_print_the_same_reply(run_example, tiny_fp32):
    with serve(tiny_fp32) as server:
        reply = run_example("client.py", f"{server.url}/v1")
    assert reply.strip()
    assert reply == run_example("generator_loop.py", tiny_fp32)
