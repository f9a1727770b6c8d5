import pytest

import ortgen as og


@pytest.fixture(scope="module", params=["tuned", "stock"])
def model(request, tiny_fp32):
    """The tiny float32 model on each of the two decoders."""
    loaded = og.Model(tiny_fp32, threads=1, tuned=request.param == "tuned")
    assert loaded.info.tuned == (request.param == "tuned"), loaded.info.reason
    return loaded


@pytest.fixture(scope="module")
def int4(tiny_int4):
    """On the tuned path, where results are exact even though rounding is coarse."""
    return og.Model(tiny_int4, threads=1)


@pytest.fixture
def log_to():
    """Turns the named log options on, with a callback, until the test ends."""
    used = set()

    def turn_on(callback, *names):
        used.update(names)
        og.set_log_options(enabled=True, **dict.fromkeys(names, True))
        og.set_log_callback(callback)

    yield turn_on
    og.set_log_options(enabled=False, **dict.fromkeys(used, False))
    og.set_log_callback(None)
