"""On a device that works, a bad device number or option is named, and nothing is said about installing."""

import pytest

import ortgen as og
from support.devices import DEVICE, needs_device
from support.generation import greedy

pytestmark = needs_device

GOOD_OPTION = {"cuda": ("sdpa_kernel", "1"), "webgpu": ("enableInt64", "1")}
OPTION_WITH_CHOICES = {"cuda": "cudnn_conv_algo_search", "webgpu": "preferredLayout"}


def refusal(source, **options):
    with pytest.raises(og.ModelError) as caught:
        og.Model(source, **options)
    assert "install" not in str(caught.value)
    return str(caught.value)


def configured(folder, *options):
    config = og.Config(folder)
    for key, value in options:
        config.set_provider_option(DEVICE, key, value)
    return config


def test_a_bad_device_number(tiny_fp32):
    assert "device 99 does not answer, although device 0 does" in refusal(tiny_fp32, device=f"{DEVICE}:99")
    assert "device 99 does not" in refusal(configured(tiny_fp32, GOOD_OPTION[DEVICE], ("device_id", "99")))


@pytest.mark.parametrize("value", ["sideways", 7])
def test_a_bad_option_among_good_ones(tiny_fp32, tiny_oracle, value):
    key = OPTION_WITH_CHOICES[DEVICE]
    options = dict([GOOD_OPTION[DEVICE], (key, value), ("device_id", 0)])
    config = og.Config(tiny_fp32)
    config.overlay({"model": {"decoder": {"session_options": {"provider_options": [{DEVICE: options}]}}}})
    assert f"refuses the provider option {key}='{value}'" in refusal(config)
    model = og.Model(configured(tiny_fp32, GOOD_OPTION[DEVICE]))
    assert greedy(model, [5, 6, 7], 3) == tiny_oracle.greedy([5, 6, 7], 3)


@pytest.mark.skipif(DEVICE != "cuda", reason="only CUDA has these options")
def test_onnxruntime_genais_arena_options_load(tiny_fp32, tiny_oracle):
    model = og.Model(configured(tiny_fp32, ("arena_extend_strategy", "1"), ("max_mem", "0")))
    assert greedy(model, [5, 6, 7], 3) == tiny_oracle.greedy([5, 6, 7], 3)
