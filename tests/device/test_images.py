"""Vision-language models on a device, beside the CPU's tuned path."""

import numpy as np
import pytest

import ortgen as og
from support.devices import DEVICE, TOLERANCE, needs_device
from support.vision import FAMILIES, make_vision_model, picture, user

pytestmark = needs_device

# Only float32 shows a wrong kernel plainly, but CUDA has no attention for it.
PRECISION, ERROR = ("fp32", 2e-3) if DEVICE == "webgpu" else ("fp16", TOLERANCE)
CHAT = [user("Hello", picture(), "Why?", picture(21, 90, seed=1))]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_device_gives_the_cpus_logits(family, tmp_path):
    folder, options = make_vision_model(tmp_path, family, PRECISION), {"max_new_tokens": 6, "min_new_tokens": 6}
    pipeline = og.Pipeline(folder, device=DEVICE)
    reply = pipeline.complete(CHAT, return_logits=True, **options)
    expected = og.Pipeline(folder).complete(CHAT, return_logits=True, **options)
    assert pipeline.model.device_type != "CPU"
    np.testing.assert_allclose(reply.logits[: reply.tokens_in], expected.logits[: reply.tokens_in], atol=ERROR)
    assert reply.tokens == expected.tokens
