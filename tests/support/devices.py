"""The device that tests/device runs on. ORTGEN_TEST_DEVICE names it: "webgpu" or "cuda"."""

import os

import pytest

DEVICE = os.environ.get("ORTGEN_TEST_DEVICE")
needs_device = pytest.mark.skipif(not DEVICE, reason="ORTGEN_TEST_DEVICE names no device")
