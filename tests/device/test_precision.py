"""Checkpoints that are converted for the device, against NumPy."""

import numpy as np
import pytest

import ortgen as og
from ortgen.convert import convert
from support.devices import DEVICE, needs_device
from support.generation import random_tokens, start
from support.oracle import mean_kl

pytestmark = needs_device


def divergence(model, oracle):
    tokens = random_tokens(12)
    generator, rows = start(model, tokens[:8]), []
    for token in tokens[8:]:
        generator.append_tokens([token])
        rows.append(np.asarray(generator.get_logits(), np.float32).reshape(-1))
    return mean_kl(oracle.logits(tokens)[8:], np.stack(rows))


@pytest.mark.parametrize(("precision", "largest"), [(None, 1e-3), ("int8", 5e-3)])
def test_a_checkpoint_follows_the_device(tiny_checkpoint, tiny_oracle, precision, largest):
    model = og.Model(tiny_checkpoint, precision=precision, device="auto" if precision is None else DEVICE)
    assert f"-{precision or 'fp16'}-{model.device_type.lower()}-" in model.info.graph.parent.name
    assert divergence(model, tiny_oracle) < largest


def test_a_converted_folder_goes_to_its_device(tiny_checkpoint, tiny_oracle, tmp_path):
    convert(tiny_checkpoint, tmp_path, precision="int4", device=DEVICE, progress=False)
    model = og.Model(tmp_path)
    assert model.device_type.lower() == DEVICE
    assert divergence(model, tiny_oracle) < 0.3
