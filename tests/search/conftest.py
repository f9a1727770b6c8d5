import pytest

import ortgen as og


@pytest.fixture(scope="module")
def model(tiny_fp32):
    return og.Model(tiny_fp32, threads=1)
