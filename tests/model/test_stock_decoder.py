"""The stock decoders, through the seam: any batch, fork or rewind gives the logits of a fresh run."""

import numpy as np
import onnx
import pytest

from ortgen._errors import OrtException
from ortgen.api.model import Model
from ortgen.convert import convert
from support import exports
from support.checkpoints import LONGROPE, VOCAB_SIZE, make_checkpoint
from support.hooks import cache_bytes, new_sequence, raw_forward
from support.plain_ort import PlainOrt
from support.seam import Seam, bytes_copied

LOGITS_ROW = VOCAB_SIZE * 4


def export_seam(folder, variant, tuned=False):
    model = Model(exports.write_export(folder, variant), threads=1, tuned=tuned)
    return Seam(model, exports.reference_logits, tolerance=2e-2 if variant == "float16" else 2e-4)


@pytest.fixture(params=["in place", "appending"])
def seam(request, tiny_fp32, tiny_oracle, tmp_path):
    if request.param == "appending":
        return export_seam(tmp_path, "with_past")
    return Seam(Model(tiny_fp32, threads=1, tuned=False), tiny_oracle.logits)


def test_the_reference_gives_transformers_logits():
    recorded = np.load(exports.FIXTURES / "transformers.npz")
    np.testing.assert_allclose(exports.reference_logits(recorded["tokens"]), recorded["logits"], atol=1e-4)


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("variant", exports.GENERATING_VARIANTS)
def test_every_export_survives_random_use(tmp_path, variant, tuned):
    seam = export_seam(tmp_path, variant, tuned)
    seam.wander(80)
    assert cache_bytes(seam.model) == 0


@pytest.mark.parametrize("variant", ["with_past", "merged", "no_cache", "float16", "logits_to_keep"])
def test_an_export_that_is_tuned_in_part_survives_random_use(tmp_path, variant):
    path = exports.write_export(tmp_path, variant) / "model.onnx"
    onnx.save(exports.rewire(onnx.load(path), after="() => (int64[2] extra) { extra = Shape(input_ids) }"), path)
    model = Model(tmp_path, threads=1)
    assert "an extra input or output" in model.info.reason
    Seam(model, exports.reference_logits, tolerance=2e-2 if variant == "float16" else 2e-4).wander(80)


def test_long_random_use(seam):
    seam.wander(600)
    assert cache_bytes(seam.model) == 0


@pytest.mark.parametrize("variant", ["with_past", "merged", "last_logits", "logits_to_keep"])
def test_logits_may_span_the_chunks_of_a_long_prompt(tmp_path, variant):
    seam = export_seam(tmp_path, variant)
    sequence = seam.new()
    seam.feed([(sequence, 300, 50)])
    seam.step([sequence])


def test_a_steady_ragged_batch_moves_no_cache(seam):
    batch = [seam.new(length) for length in (4, 19, 11)]
    seam.step(batch)
    for _ in range(10):
        assert bytes_copied(lambda: seam.step(batch[::-1]))["within"] == 3 * LOGITS_ROW


def test_beams_copy_only_the_tokens_since_they_parted(seam):
    prompt = seam.new(100)
    beams = [prompt.fork(), prompt.fork()]
    del prompt
    whole_cache = bytes_copied(lambda: seam.step(beams))["within"] - 2 * LOGITS_ROW
    one_token = whole_cache / 200
    for parent in (0, 1, 1, 0):
        beams[:] = [beams[parent].fork(), beams[parent].fork()]
        assert bytes_copied(lambda: seam.step(beams))["within"] == 2 * LOGITS_ROW + one_token


def test_the_cache_grows_with_use(seam):
    sequence = seam.new(10)
    short = cache_bytes(seam.model)
    seam.feed([(sequence, 290, 1)])
    assert 0 < 4 * short < cache_bytes(seam.model)


def test_growth_copies_the_cache_a_bounded_number_of_times(tiny_fp32):
    model = Model(tiny_fp32, threads=1, tuned=False)
    sequence = new_sequence(model)
    moved = bytes_copied(lambda: [raw_forward(model, [(sequence, [5], 0)]) for _ in range(500)])["within"]
    assert 0 < moved < 3 * cache_bytes(model)


def test_finished_rows_do_not_keep_their_batches_alive(seam):
    batch = [seam.new(20) for _ in range(8)]
    seam.step(batch)
    whole = cache_bytes(seam.model)
    for running in range(7, 0, -1):
        seam.step(batch[:running])
    assert cache_bytes(seam.model) < 1.5 * whole


def test_a_failed_pass_leaves_every_sequence_as_it_was(tmp_path):
    seam = export_seam(tmp_path, "with_past")
    short, long = seam.new(5), seam.new(30)
    with pytest.raises(OrtException):  # The second chunk runs past the position table.
        raw_forward(seam.model, [(short.raw, [7, 8], 1), (long.raw, [9] * exports.CONTEXT_LENGTH, 1)])
    seam.step([short, long])


@pytest.mark.parametrize("tuned", [False, True])
def test_longrope_follows_the_length_across_its_switch(tmp_path, tuned):
    convert(make_checkpoint(tmp_path / "phi3", "phi3", **LONGROPE), tmp_path / "out", precision="fp32", progress=False)
    plain, switch = PlainOrt(tmp_path / "out"), LONGROPE["original_max_position_embeddings"]

    def as_if_fed_singly(tokens):
        return np.concatenate([plain.logits(tokens[:switch]), plain.logits(tokens)[switch:]])

    seam = Seam(Model(tmp_path / "out", threads=1, tuned=tuned), as_if_fed_singly)
    seam.wander(150, longest=45)
    seam.feed([(seam.new(), 300, 300)])
