"""What the converted graphs compute, run by ONNX Runtime alone."""

import numpy as np
import pytest

from ortgen.convert import convert
from support.checkpoints import FAMILY_CONFIGS, VOCAB_SIZE, make_checkpoint
from support.oracle import mean_kl
from support.plain_ort import PlainOrt

TOKENS = np.random.default_rng(0).integers(VOCAB_SIZE, size=48)


def logits_at(precision, checkpoint, **options):
    folder = checkpoint.with_name(f"{checkpoint.name}-{precision}")
    convert(checkpoint, folder, precision=precision, progress=False, **options)
    return PlainOrt(folder).logits(TOKENS, prefill=40)


def test_fp32_matches_numpy(tiny_fp32, tiny_oracle):
    np.testing.assert_allclose(PlainOrt(tiny_fp32).logits(TOKENS, prefill=40), tiny_oracle.logits(TOKENS), atol=1e-4)


@pytest.mark.parametrize("family", FAMILY_CONFIGS)
def test_every_precision_stays_near_fp32(family, tmp_path):
    checkpoint = make_checkpoint(tmp_path / family, family)
    exact = logits_at("fp32", checkpoint)
    assert mean_kl(exact, logits_at("fp16", checkpoint)) < 1e-4
    assert mean_kl(exact, logits_at("int8", checkpoint)) < 5e-3
    assert mean_kl(exact, logits_at("int4", checkpoint, fast=True)) < 0.3
