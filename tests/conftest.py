"""Tiny models for every test. The session's folders are shared: copy one before changing it."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import re

import pytest

from ortgen.convert import convert
from ortgen.runtime.library import load_runtime
from support.checkpoints import make_checkpoint
from support.oracle import NumpyLlama
from support.system import prepare_process


def pytest_configure():
    prepare_process()


def _skip_for_missing_operators():
    """Before 1.32, ONNX Runtime lacks operators that the newest families use on the stock path."""
    try:
        return (yield)
    except Exception as error:  # Ours, or that of the onnxruntime package as an oracle.
        lacking = re.search(r"com\.microsoft:(\w+)\(-?\d+\) is not a registered", str(error))
        if lacking and tuple(map(int, load_runtime().split(".")[:2])) < (1, 32):
            pytest.skip(f"ONNX Runtime {load_runtime()} has no {lacking[1]}")
        raise


pytest_runtest_setup = pytest_runtest_call = pytest.hookimpl(wrapper=True)(_skip_for_missing_operators)


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Keeps the tests out of the user's model cache. The hub's downloads stay where they are."""
    user_cache = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))  # noqa: PTH111
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", f"{user_cache}/huggingface"))
        patch.setenv("XDG_CACHE_HOME", str(cache))
        yield cache


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """A random Llama checkpoint with a tokenizer and a chat template."""
    return make_checkpoint(tmp_path_factory.mktemp("tiny-checkpoint"))


@pytest.fixture(scope="session")
def tiny_oracle(tiny_checkpoint):
    """`tiny_checkpoint` in plain NumPy."""
    return NumpyLlama(tiny_checkpoint)


def _converted(checkpoint, tmp_path_factory, precision):
    folder = tmp_path_factory.mktemp(f"tiny-{precision}")
    convert(checkpoint, folder, precision=precision, fast=True, progress=False)
    return folder


@pytest.fixture(scope="session")
def tiny_fp32(tiny_checkpoint, tmp_path_factory):
    return _converted(tiny_checkpoint, tmp_path_factory, "fp32")


@pytest.fixture(scope="session")
def tiny_int8(tiny_checkpoint, tmp_path_factory):
    return _converted(tiny_checkpoint, tmp_path_factory, "int8")


@pytest.fixture(scope="session")
def tiny_int4(tiny_checkpoint, tmp_path_factory):
    return _converted(tiny_checkpoint, tmp_path_factory, "int4")
