"""Conversions for a GPU. Making them needs none, and ONNX Runtime's CPU provider runs their float16 graphs."""

import json

import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file, save_file

import ortgen as og
from ortgen.convert import convert
from support.checkpoints import FAMILY_CONFIGS, VOCAB_SIZE, make_checkpoint
from support.oracle import mean_kl
from support.plain_ort import PlainOrt
from support.whisper import PROMPT, NumpyWhisper, make_whisper, random_features

TOKENS = np.random.default_rng(0).integers(VOCAB_SIZE, size=48)
LARGEST_KL = {"fp16": 1e-4, "int8": 5e-3, "int4": 0.3}


def logits_of(checkpoint, folder, **options):
    convert(checkpoint, folder, progress=False, **options)
    return PlainOrt(folder).logits(TOKENS, prefill=40)


def float_types(path):
    graph = onnx.load(path, load_external_data=False).graph
    types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    names = map(onnx.TensorProto.DataType.Name, types | {weight.data_type for weight in graph.initializer})
    return {name for name in names if "FLOAT" in name}


@pytest.mark.parametrize("precision", [None, "int8", "int4"])
def test_a_gpu_gets_float16_throughout(tiny_checkpoint, tiny_oracle, tmp_path, precision):
    logits = logits_of(tiny_checkpoint, tmp_path, precision=precision, device="cuda")
    assert mean_kl(tiny_oracle.logits(TOKENS), logits) < LARGEST_KL[precision or "fp16"]
    assert float_types(tmp_path / "model.onnx") == {"FLOAT16"}
    products = [node for node in onnx.load(tmp_path / "model.onnx").graph.node if node.op_type == "MatMulNBits"]
    assert bool(products) == bool(precision)
    assert not any(attribute.name == "accuracy_level" for node in products for attribute in node.attribute)


def test_fp32_stays_float32(tiny_checkpoint, tiny_fp32, tmp_path):
    convert(tiny_checkpoint, tmp_path, precision="fp32", device="cuda", progress=False)
    assert (tmp_path / "model.onnx").read_bytes() == (tiny_fp32 / "model.onnx").read_bytes()


@pytest.mark.parametrize("family", FAMILY_CONFIGS)
def test_every_family_stays_near_fp32(family, tmp_path):
    checkpoint, out = make_checkpoint(tmp_path / family, family), tmp_path / "out"
    exact = logits_of(checkpoint, out, precision="fp32")
    for precision in ("int8", "int4"):
        logits = logits_of(checkpoint, out, precision=precision, device="cuda", fast=True)
        assert mean_kl(exact, logits) < LARGEST_KL[precision]


def test_calibration_gives_the_weights_that_it_gives_the_cpu(tiny_checkpoint, tmp_path):
    def quantised(device):
        convert(tiny_checkpoint, tmp_path, precision="int4", device=device, progress=False)
        weights = onnx.load(tmp_path / "model.onnx").graph.initializer
        return {w.name: onnx.numpy_helper.to_array(w).tolist() for w in weights if ".weight_" in w.name}

    assert quantised("cuda") == quantised("cpu") != {}


def test_quantised_gemma_survives_a_residual_stream_beyond_float16(tmp_path):
    checkpoint, out = make_checkpoint(tmp_path / "gemma", "gemma3_text"), tmp_path / "out"
    tensors = load_file(checkpoint / "model.safetensors")
    tensors["model.layers.0.post_feedforward_layernorm.weight"][:2] = 3e5
    save_file(tensors, checkpoint / "model.safetensors")
    exact = logits_of(checkpoint, out, precision="fp32")
    assert mean_kl(exact, logits_of(checkpoint, out, precision="int8", device="cuda")) < LARGEST_KL["int8"]


@pytest.mark.parametrize(
    ("device", "providers"),
    [
        ("cuda", [{"cuda": {}}]),
        ("CUDA:1", [{"cuda": {"device_id": "1"}}]),
        ("dml", [{"dml": {}}]),
        ("webgpu", [{"webgpu": {}}]),
        ("cpu", []),
    ],
)
def test_the_folder_names_its_device(tiny_checkpoint, tmp_path, device, providers):
    convert(tiny_checkpoint, tmp_path, device=device, progress=False)
    config = json.loads((tmp_path / "genai_config.json").read_text())
    assert config["model"]["decoder"]["session_options"]["provider_options"] == providers


def test_an_unknown_device_writes_nothing(tiny_checkpoint, tmp_path):
    with pytest.raises(og.ArgumentError, match=r"device must be .* not 'gpu'"):
        convert(tiny_checkpoint, tmp_path / "out", device="gpu")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("precision", [None, "int8"])
def test_whisper(tmp_path, precision):
    checkpoint, out, features = make_whisper(tmp_path / "whisper"), tmp_path / "out", random_features(0)
    convert(checkpoint, out, precision=precision, device="cuda", progress=False)
    assert float_types(out / "encoder.onnx") == float_types(out / "decoder.onnx") == {"FLOAT16"}
    model = og.Model(out, device="cpu", threads=1)
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.set_inputs({"audio_features": features[None], "input_ids": [PROMPT]})
    oracle = NumpyWhisper(checkpoint)
    logits = generator.get_output("logits")[0].astype(np.float32)
    assert mean_kl(oracle.logits(oracle.encode(features), PROMPT), logits) < LARGEST_KL[precision or "fp16"]
