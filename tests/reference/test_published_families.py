"""Every family with the keys of its published config, against transformers: converted, on both paths."""

from functools import cache

import numpy as np
import pytest

from ortgen.convert import convert
from support.families import CONFIGS
from support.generation import random_tokens
from support.oracle import mean_kl
from support.plain_ort import PlainOrt
from support.transformers_models import logits_of, make_model

# Past every window (9), scaling threshold (32), cache block (32), recurrent chunk (64) and attention span (256).
TOKENS = random_tokens(270)
SHORT = TOKENS[:70]
IN_PLAIN_ORT = [name for name in CONFIGS if name != "gemma4_moe"]  # On the CPU, its experts have no GELU.


class Made:
    """A family's checkpoint, transformers' logits for TOKENS, and its conversions."""

    def __init__(self, root, config):
        self.root, self.checkpoint = root, root / "checkpoint"
        self.model = make_model(self.checkpoint, config)
        self.expected = logits_of(self.model, TOKENS)

    def folder(self, precision):
        if not (folder := self.root / precision).exists():
            convert(self.checkpoint, folder, precision=precision, fast=True, progress=False)
        return folder


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return cache(lambda name: Made(tmp_path_factory.mktemp(name), CONFIGS[name]))


@pytest.mark.parametrize("name", IN_PLAIN_ORT)
def test_fp32_gives_transformers_logits(name, made):
    found = PlainOrt(made(name).folder("fp32")).logits(TOKENS, prefill=262)
    np.testing.assert_allclose(found, made(name).expected, atol=5e-4)


@pytest.mark.parametrize("name", IN_PLAIN_ORT)
def test_a_checkpoint_that_transformers_5_saves_converts_alike(name, made, tmp_path):
    made(name).model.save_pretrained(tmp_path / "in", save_original_format=False, max_shard_size="300KB")
    convert(tmp_path / "in", tmp_path / "out", precision="fp32", progress=False)
    np.testing.assert_allclose(PlainOrt(tmp_path / "out").logits(SHORT), made(name).expected[:70], atol=5e-4)


@pytest.mark.parametrize(("precision", "most"), [("fp16", 1e-3), ("int8", 0.02), ("int4", 0.3)])
@pytest.mark.parametrize("name", IN_PLAIN_ORT)
def test_every_precision_stays_near(name, precision, most, made):
    assert mean_kl(made(name).expected[:70], PlainOrt(made(name).folder(precision)).logits(SHORT, prefill=66)) < most
