"""On the tuned path a token's logits depend only on the tokens before it, bit for bit."""

import numpy as np
import pytest

from ortgen import _core
from ortgen.api.model import Model
from ortgen.convert import convert
from support.checkpoints import WIDE, make_checkpoint
from support.generation import random_tokens
from support.hooks import cache_bytes, new_sequence, raw_forward
from support.raw import all_logits, feed

TOKENS = random_tokens(500)  # Two attention spans.


@pytest.fixture(
    scope="module",
    params=["llama-fp32", "llama-int8", "llama-int4", "gemma2-int8", "gpt2-int8", "wide-int8", "wide-int4"],
)
def folder(request, tmp_path_factory):
    family, precision = request.param.split("-")
    root = tmp_path_factory.mktemp(request.param)
    source = make_checkpoint(root / "in", **WIDE) if family == "wide" else make_checkpoint(root / "in", family)
    convert(source, root / "out", precision=precision, fast=True, progress=False)
    return root / "out"


@pytest.fixture(scope="module")
def model(folder):
    return Model(folder, threads=1)


@pytest.fixture(scope="module")
def expected(model):
    return all_logits(model, TOKENS)


@pytest.mark.parametrize("chunk", [1, 2, 7, 32, 257])
def test_chunking(model, expected, chunk):
    assert np.array_equal(all_logits(model, TOKENS, chunk), expected)


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("chunk", [3, 500])
def test_thread_count(folder, expected, threads, chunk):
    assert np.array_equal(all_logits(Model(folder, threads=threads), TOKENS, chunk), expected)


def test_batch_neighbours(model, expected):
    first, ours, last = (new_sequence(model) for _ in range(3))
    feed(model, (last, random_tokens(300, 1)), (ours, TOKENS[:260]))
    logits = feed(model, (first, random_tokens(40, 2)), (ours, TOKENS[260:263]), (last, [5]))
    assert np.array_equal(logits[40:43], expected[260:263])


def test_asking_for_fewer_rows(model, expected):
    other, ours = new_sequence(model), new_sequence(model)
    assert np.size(raw_forward(model, [(ours, TOKENS[:50], 0)])) == 0
    logits = raw_forward(model, [(other, [4, 5], 0), (ours, TOKENS[50:60], 2)])
    assert np.array_equal(np.reshape(logits, (2, -1)), expected[58:60])


@pytest.mark.parametrize("length", [31, 32, 45])
def test_forks_and_rewinds_leave_each_other_alone(model, expected, length):
    parent = new_sequence(model)
    feed(model, (parent, TOKENS[:length]))
    child, rewound = parent.fork(), parent.fork()
    rewound.truncate(10)
    logits = feed(model, (child, [7, 8, 9]), (rewound, [6] * 30), (parent, TOKENS[length:70]))
    assert np.array_equal(logits[:3], all_logits(model, [*TOKENS[:length], 7, 8, 9])[-3:])
    assert np.array_equal(logits[3:33], all_logits(model, TOKENS[:10] + [6] * 30)[10:])
    assert np.array_equal(logits[33:], expected[length:70])


def test_forks_share_blocks_and_the_last_holder_frees_them(folder):
    model = Model(folder, threads=1)
    parent = new_sequence(model)
    feed(model, (parent, TOKENS[:70]))  # Too few for a sliding window to free a block.
    block = cache_bytes(model) // 3
    forks = [parent.fork() for _ in range(5)]
    assert cache_bytes(model) == 3 * block > 0
    feed(model, (forks[0], [5]))
    assert cache_bytes(model) == 4 * block
    del parent, forks
    assert cache_bytes(model) == 0


@pytest.mark.parametrize("name", _core.instruction_sets())
def test_every_instruction_set_agrees(tiny_fp32, tiny_oracle, name, monkeypatch):
    monkeypatch.setenv("ORTGEN_ISA", name)
    model = Model(tiny_fp32, threads=1)
    assert f"the {name} kernels" in model.info.reason
    np.testing.assert_allclose(all_logits(model, TOKENS[:70]), tiny_oracle.logits(TOKENS[:70]), atol=2e-4)


def test_an_instruction_set_that_is_not_there_is_an_error(tiny_fp32, monkeypatch):
    monkeypatch.setenv("ORTGEN_ISA", "mmx")
    with pytest.raises(ValueError, match=r"ORTGEN_ISA is 'mmx'.*portable"):
        Model(tiny_fp32)
