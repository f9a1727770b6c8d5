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
