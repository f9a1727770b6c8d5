import pytest

import ortgen as og
from ortgen.convert import convert
from support.devices import DEVICE


@pytest.fixture(scope="session")
def tiny_fp16(tiny_checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-fp16")
    convert(tiny_checkpoint, folder, precision="fp16", progress=False)
    return folder


@pytest.fixture(scope="session")
def paged(tiny_fp16):
    return og.Model(tiny_fp16, device=DEVICE, threads=1)


@pytest.fixture
def log():
    entries = []
    og.set_log_callback(entries.append)
    og.set_log_options(enabled=True, ansi_tags=False)
    yield entries
    og.set_log_options(enabled=False, ansi_tags=True, model_input_values=False, ort_lib=False)
    og.set_log_callback(None)
