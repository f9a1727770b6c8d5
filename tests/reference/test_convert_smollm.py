"""The conversions of a trained model, measured against transformers on English prose.

`pytest -s` prints the figures that docs/performance.md quotes.
"""

from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

from ortgen.convert import convert
from support.oracle import mean_kl
from support.plain_ort import PlainOrt


@pytest.fixture(scope="module")
def prose(smollm_checkpoint):
    """1,024 tokens of the Python reference's chapter on the execution model, which ships with Python."""
    tokenizer = Tokenizer.from_file(str(smollm_checkpoint / "tokenizer.json"))
    return tokenizer.encode(" ".join(topics["execmodel"].split())).ids[:1024]


@pytest.fixture(scope="module")
def expected(smollm_transformers, prose):
    return smollm_transformers(torch.tensor([prose])).logits[0].numpy()


@pytest.fixture(scope="module")
def measure(prose, expected):
    def kl_and_size(folder, label):
        logits = PlainOrt(folder).logits(prose)
        kl, size = mean_kl(expected, logits), sum(path.stat().st_size for path in folder.glob("model.onnx*"))
        same = (logits.argmax(axis=1) == expected.argmax(axis=1)).mean()
        print(f"\n{label}: {size / 1e6:.1f} MB, KL {kl:.4f}, same top token {same:.0%}")
        return kl, size

    return kl_and_size


@pytest.fixture(scope="module")
def builder(measure, smollm_builder_int4):
    return measure(smollm_builder_int4, "the builder's int4")


def test_fp32_matches_transformers(smollm_fp32, prose, expected):
    np.testing.assert_allclose(PlainOrt(smollm_fp32).logits(prose[:256], prefill=250), expected[:256], atol=1e-3)


def test_int8_is_close_to_lossless(smollm_checkpoint, measure, tmp_path):
    convert(smollm_checkpoint, tmp_path, progress=False)
    assert measure(tmp_path, "int8")[0] < 0.006


@pytest.mark.parametrize(("fast", "share_of_kl"), [(False, 0.4), (True, 0.8)], ids=["calibrated", "fast"])
def test_int4_beats_the_builders(fast, share_of_kl, smollm_checkpoint, measure, builder, tmp_path):
    convert(smollm_checkpoint, tmp_path, precision="int4", fast=fast, progress=False)
    kl, size = measure(tmp_path, "int4, fast" if fast else "int4")
    builder_kl, builder_size = builder
    assert kl <= share_of_kl * builder_kl
    assert size <= 1.2 * builder_size
