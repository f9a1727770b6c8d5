"""The quantisers, decoded as the MatMulNBits specification says."""

import numpy as np
import pytest

from ortgen.convert.gptq import quantize_compensated
from ortgen.convert.quantize import quantize


def decode(matrix):
    codes = matrix.codes.astype(np.int32)
    if matrix.bits == 4:
        codes = np.stack([codes % 16, codes // 16], axis=-1).reshape(*matrix.scales.shape, 32)
    values = (codes - 2 ** (matrix.bits - 1)) * matrix.scales[..., None]
    return values.reshape(len(codes), -1)[:, : matrix.columns]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("shape", [(1, 1), (3, 33), (5, 96), (2100, 70)])
def test_int8_is_within_half_a_step(shape):
    weights = normal(*shape)
    matrix = quantize(weights, 8)
    steps = np.abs(matrix.scales).repeat(32, axis=1)[:, : shape[1]]
    assert (np.abs(decode(matrix) - weights) <= 0.501 * steps).all()
    assert steps.max() <= 1.001 * np.abs(weights).max() / 127


def test_searched_scales_beat_the_largest_weight_rule():
    weights = normal(200, 32)
    steps = weights[np.arange(200), np.abs(weights).argmax(axis=1), None] / -8
    plain = np.clip(np.rint(weights / steps), -8, 7) * steps
    assert np.square(decode(quantize(weights, 4)) - weights).sum() < 0.93 * np.square(plain - weights).sum()


@pytest.mark.parametrize("bits", [4, 8])
def test_zeros_stay_zeros_and_scales_fit_float16(bits):
    weights = normal(4, 64) * np.array([[0], [1e-30], [1], [1e3]], np.float32)
    matrix = quantize(weights, bits)
    assert not decode(matrix)[:2].any()
    assert np.array_equal(matrix.scales.astype(np.float16), matrix.scales)


def test_compensation_lowers_the_error_on_unseen_inputs():
    weights, mixing = normal(40, 150), normal(150, 150, seed=1) * np.geomspace(1, 0.01, 150, dtype=np.float32)[:, None]
    seen, unseen = normal(2000, 150, seed=2) @ mixing, normal(500, 150, seed=3) @ mixing

    def error(matrix):
        return np.square(unseen @ (decode(matrix) - weights).T).sum()

    assert error(quantize_compensated(weights, seen.T @ seen)) < 0.4 * error(quantize(weights, 4))


@pytest.mark.parametrize("inputs", [np.zeros((1, 64), np.float32), normal(3, 64) * (np.arange(64, dtype="f") % 2)])
def test_inputs_that_never_fire_leave_the_weights_sound(inputs):
    weights = normal(8, 64)
    assert np.abs(decode(quantize_compensated(weights, inputs.T @ inputs)) - weights).mean() < 0.12
