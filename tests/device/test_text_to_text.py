"""Text-to-text models on a device, where they run as they were converted."""

import numpy as np
import pytest

import ortgen as og
from support.devices import DEVICE, TOLERANCE, needs_device
from support.generation import start
from support.text_to_text import SOURCES, make_text_to_text

pytestmark = needs_device


@pytest.mark.parametrize(("name", "precision"), [("t5", "fp16"), ("bart", "int8")])
def test_logits_are_the_cpus(name, precision, tmp_path):
    checkpoint = make_text_to_text(tmp_path, name)
    models = og.Model(checkpoint, precision=precision, device=DEVICE), og.Model(checkpoint, precision="fp32")
    generators = [start(model, SOURCES[2], num_beams=1, max_length=20) for model in models]
    for tokens in ([9], [12, 20, 7], range(10, 18), [30], [4]):  # Eight at once take another kernel on CUDA.
        np.testing.assert_allclose(*(generator.get_logits() for generator in generators), atol=TOLERANCE)
        for generator in generators:
            generator.append_tokens(list(tokens))
    assert (
        og.Pipeline(checkpoint, precision=precision, device=DEVICE)
        .complete(SOURCES[0], num_beams=3, max_new_tokens=6)
        .tokens_out
    )
