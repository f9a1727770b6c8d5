"""LoRA adapters, against a checkpoint with the same weights merged in."""

import numpy as np
import pytest

import ortgen as og
from support.generation import greedy, run, start
from support.lora import add_lora_inputs, write_adapter

PROMPT = [11, 50, 123, 7, 200]


@pytest.fixture(scope="module")
def folder(tiny_fp32, tmp_path_factory):
    return add_lora_inputs(tiny_fp32, tmp_path_factory.mktemp("lora") / "model")


@pytest.fixture(scope="module")
def oracles(folder, tiny_checkpoint):
    return {
        name: write_adapter(folder / f"{name}.onnx_adapter", tiny_checkpoint, seed) for seed, name in enumerate("ab")
    }


@pytest.fixture(params=[False, True], ids=["stock", "tuned"])
def model(request, folder):
    return og.Model(folder, threads=1, tuned=request.param)


@pytest.fixture
def adapters(model, folder, oracles):
    adapters = og.Adapters(model)
    for name in oracles:
        adapters.load(folder / f"{name}.onnx_adapter", name)
    return adapters


def adapted(model, adapters, name):
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.set_active_adapter(adapters, name)
    generator.append_tokens(PROMPT)
    return generator


def test_each_generator_has_its_own_adapter(model, adapters, oracles, tiny_oracle):
    a, b = adapted(model, adapters, "a"), adapted(model, adapters, "b")
    expected = [oracle.greedy(PROMPT, 8) for oracle in (oracles["a"], oracles["b"], tiny_oracle)]
    assert [run(a, 8), run(b, 8), greedy(model, PROMPT, 8)] == expected
    assert len({tuple(tokens) for tokens in expected}) == 3


def test_switching_adapter_recomputes_the_cache(model, adapters, oracles):
    generator = start(model, PROMPT)
    for name in "aba":
        generator.set_active_adapter(adapters, name)
        np.testing.assert_allclose(generator.get_logits()[0, 0], oracles[name].logits(PROMPT)[-1], atol=2e-4)


def test_an_adapter_fills_inputs_that_have_no_default(tiny_fp32, folder, oracles, tmp_path):
    model = og.Model(add_lora_inputs(tiny_fp32, tmp_path / "model", defaults=False), threads=1)
    adapters = og.Adapters(model)
    adapters.load(folder / "a.onnx_adapter", "a")
    with pytest.raises(og.ModelError, match="lora_A"):
        start(model, PROMPT)
    assert run(adapted(model, adapters, "a"), 4) == oracles["a"].greedy(PROMPT, 4)


def test_names_are_checked(model, adapters, folder):
    generator = adapted(model, adapters, "a")
    with pytest.raises(RuntimeError, match="already loaded"):
        adapters.load(folder / "b.onnx_adapter", "a")
    with pytest.raises(RuntimeError, match="in use"):
        adapters.unload("a")
    del generator
    adapters.unload("a")
    for call in (lambda: adapters.unload("a"), lambda: adapted(model, adapters, "a")):
        with pytest.raises(RuntimeError, match="no adapter named 'a'"):
            call()


def test_a_model_without_lora_inputs_refuses(tiny_fp32, folder, adapters):
    plain = og.Model(tiny_fp32, threads=1)
    with pytest.raises(RuntimeError, match="another model"):
        adapted(plain, adapters, "a")
    own = og.Adapters(plain)
    own.load(folder / "a.onnx_adapter", "a")
    with pytest.raises(RuntimeError, match="does not take LoRA weights"):
        adapted(plain, own, "a")


@pytest.mark.parametrize("size", [None, 0, 3, 200])
def test_a_missing_or_truncated_file_is_named(adapters, folder, tmp_path, size):
    path = tmp_path / "broken.onnx_adapter"
    if size is not None:
        path.write_bytes((folder / "a.onnx_adapter").read_bytes()[:size])
    with pytest.raises(og.ModelError, match=r"broken\.onnx_adapter.*(truncated|No such file)"):
        adapters.load(path, "broken")
