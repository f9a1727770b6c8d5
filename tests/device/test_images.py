"""Vision-language models on a device, beside the CPU's tuned path."""

import numpy as np
import pytest

import ortgen as og
from support.devices import DEVICE, TOLERANCE, needs_device
from support.vision import FAMILIES, make_vision_model, picture, user

pytestmark = needs_device

CHAT = [user("Hello", picture(), "Why?", picture(21, 90, seed=1))]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_device_gives_the_cpus_logits(family, tmp_path):
    folder, options = make_vision_model(tmp_path, family, "fp16"), {"max_new_tokens": 6, "min_new_tokens": 6}
    pipeline = og.Pipeline(folder, device=DEVICE)
    reply = pipeline.complete(CHAT, return_logits=True, **options)
    expected = og.Pipeline(folder).complete(CHAT, return_logits=True, **options)
    assert pipeline.model.device_type != "CPU"
    np.testing.assert_allclose(reply.logits[: reply.tokens_in], expected.logits[: reply.tokens_in], atol=TOLERANCE)
    assert reply.tokens == expected.tokens
