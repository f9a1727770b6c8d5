"""GPTQ, AWQ, FP8 and compressed-tensors checkpoints that their own tools made, against the tools' reading of them."""

import json
import shutil

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

import ortgen as og
from ortgen.convert import convert
from support.plain_ort import PlainOrt
from support.quantised import FIXTURES, TOKENS, expanded_matrices, float_matrices, notes_of

EXACT = {
    "awq": "AWQ int4 repacked exactly in 4 bits",
    "compressed-int4": "int4 repacked exactly in 4 bits",
    "compressed-int8": "int8 repacked exactly in 8 bits",
    "gptq": "GPTQ int4 repacked exactly in 4 bits",
    "gptq-8-bits": "GPTQ int8 repacked exactly in 8 bits",
    "gptq-act-order": "GPTQ int4 repacked exactly in 4 bits",
    "gptq-v2-3-bits": "GPTQ int3 repacked exactly in 4 bits",
}
ROUNDED = {
    "compressed-fp8": "FP8 rounded again to 8 bits",
    "compressed-nvfp4": "NVFP4 rounded again to 8 bits",
    "fp8": "FP8 rounded again to 8 bits",
}


def converted(source, precision, tmp_path):
    convert(FIXTURES / source, tmp_path / precision, precision=precision, progress=False)
    return tmp_path / precision


def last_logits(model, chunks):
    generator = og.Generator(model, og.GeneratorParams(model))
    for chunk in np.array_split(TOKENS, chunks):
        generator.append_tokens(chunk)
    return generator.get_logits()[0, 0]


@pytest.mark.parametrize("name", EXACT | ROUNDED)
def test_fp32_gives_the_logits_of_the_tools_weights(name, tmp_path):
    tolerance = 0.05 if "nvfp4" in name else 0.01  # The tools expand that to bfloat16, and the others to float16.
    logits = PlainOrt(converted(name, "fp32", tmp_path)).logits(TOKENS)
    np.testing.assert_allclose(logits, np.load(FIXTURES / name / "logits.npy"), atol=tolerance)


@pytest.mark.parametrize(("name", "note"), (EXACT | ROUNDED).items())
def test_int8_keeps_the_weights_or_says_that_it_rounded_them(name, note, tmp_path):
    folder, expected = converted(name, "int8", tmp_path), float_matrices(converted(name, "fp32", tmp_path))
    assert notes_of(folder) == [note]
    for (_, weights), matrix in zip(list(expanded_matrices(folder))[:-1], expected, strict=True):
        assert np.abs(weights - matrix).max() <= (0 if name in EXACT else np.abs(matrix).max() / 250)


@pytest.mark.parametrize("name", EXACT | ROUNDED)
def test_it_loads_and_is_tuned_whole(name):
    tuned, stock = (og.Model(FIXTURES / name, threads=1, tuned=flag) for flag in (True, False))
    assert "every layer" in tuned.info.reason
    assert np.array_equal(last_logits(tuned, 1), last_logits(tuned, 4))
    for model in (tuned, stock):
        np.testing.assert_allclose(last_logits(model, 1), np.load(FIXTURES / name / "logits.npy")[-1], atol=0.25)


def test_a_gather_that_repeats_a_column_stays_with_onnx_runtime(tmp_path):
    graph = onnx.load(path := converted("gptq-act-order", "int8", tmp_path) / "model.onnx")
    order = next(tensor for tensor in graph.graph.initializer if tensor.name.endswith(".order"))
    order.raw_data = order.raw_data[:4] + order.raw_data[:-4]
    onnx.save(graph, path)
    assert og.Model(path.parent, threads=1).info.reason.startswith("in part")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gptq", {"quant_method": "bitsandbytes"}, "quant_method 'bitsandbytes', which does not convert"),
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format 'marlin'"),
        ("gptq", None, "config.json has no quantization_config"),
        ("awq", {"version": "gemv"}, "version 'gemv'"),
        ("compressed-int4", {"transform_config": {"config_groups": {}}}, "transform_config"),
    ],
)
def test_another_layout_is_refused_by_name(name, settings, message, tmp_path):
    path = shutil.copytree(FIXTURES / name, tmp_path / name) / "config.json"
    config = json.loads(path.read_text(encoding="utf-8"))
    path.write_text(json.dumps(config | {"quantization_config": settings and config["quantization_config"] | settings}))
    with pytest.raises(og.ModelError, match=message):
        og.Model(path.parent)


def test_mlx_is_named_although_its_config_gives_no_method(tmp_path):
    path = shutil.copytree(FIXTURES / "gptq", tmp_path / "mlx") / "config.json"
    settings = {key: {"group_size": 64, "bits": 4} for key in ("quantization", "quantization_config")}
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | settings))
    with pytest.raises(og.ModelError, match="quantised by MLX"):
        og.Model(path.parent)


@pytest.mark.parametrize(
    ("part", "damage", "message"),
    [
        ("scales", lambda tensor: tensor * np.inf, "NaN or infinity"),
        ("scales", lambda tensor: tensor[:, :-8].copy(), "scales or zeros of the wrong shape"),
        ("g_idx", lambda tensor: tensor + 9, "g_idx that does not give each column one of its groups"),
        ("qzeros", lambda tensor: tensor[:, :-1].copy(), "qzeros that do not fit"),
        ("qweight", lambda tensor: tensor.astype(np.float32), "is F32, not one of I32"),
    ],
)
def test_a_damaged_matrix_is_named(part, damage, message, tmp_path):
    path = next(shutil.copytree(FIXTURES / "gptq", tmp_path / "gptq").glob("*.safetensors"))
    tensors, name = load_file(path), f"model.layers.0.self_attn.o_proj.{part}"
    save_file(tensors | {name: damage(tensors[name])}, path)
    with pytest.raises(og.ModelError, match=f"o_proj.*{message}"):
        og.Model(path.parent)
