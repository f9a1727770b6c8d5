"""A tiny random Whisper in every layout."""

import json
import shutil
from pathlib import Path

import onnx
import pytest
from onnx import compose, helper

from ortgen.convert import convert
from support.whisper import NumpyWhisper, make_detector, make_whisper, random_features, write_whisper_tokenizer

OPTIMUM = Path(__file__).parents[1] / "fixtures" / "optimum_whisper"


class Reference:
    """A checkpoint, its oracle, and two clips as the oracle encodes them."""

    def __init__(self, folder, width):
        self.checkpoint = make_whisper(folder, width)
        self.oracle = NumpyWhisper(self.checkpoint)
        self.encoded = [self.oracle.encode(random_features(seed)) for seed in range(2)]


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    return Reference(tmp_path_factory.mktemp("whisper-checkpoint"), 32)


@pytest.fixture(scope="session")
def whisper_fp32(whisper, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper-fp32")
    convert(whisper.checkpoint, folder, precision="fp32", progress=False)
    return folder


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    return make_detector(tmp_path_factory.mktemp("detector"))


@pytest.fixture(scope="session")
def whisper_layouts(whisper, whisper_fp32, tmp_path_factory):
    """By name, a model folder and its Reference."""
    root = tmp_path_factory.mktemp("whisper-layouts")
    narrow = Reference(root / "narrow", 8)
    for name, dropped in (("merged", ["decoder_model.onnx", "*with_past*"]), ("split", ["*merged*"])):
        write_whisper_tokenizer(shutil.copytree(OPTIMUM, root / name, ignore=shutil.ignore_patterns(*dropped)))
    _make_early(shutil.copytree(whisper_fp32, root / "early"))
    layouts = {"builder": (whisper_fp32, whisper), "early": (root / "early", whisper)}
    return layouts | {name: (root / name, narrow) for name in ("merged", "split")}


def _make_early(folder):
    """Join the two graphs into the encoder_decoder_init of onnxruntime-genai's first releases."""
    encoder, decoder = (onnx.load(folder / f"{name}.onnx") for name in ("encoder", "decoder"))
    pasts = [value.name for value in decoder.graph.input if "_self_" in value.name]
    crosses = [(value.name.replace("past", "present"), value.name) for value in decoder.graph.input[1 + len(pasts) :]]
    outputs = [value.name for value in (*decoder.graph.output, *encoder.graph.output)]
    graph = compose.merge_graphs(encoder.graph, decoder.graph, crosses, outputs=outputs)
    graph.initializer.extend(helper.make_tensor(name, onnx.TensorProto.FLOAT, [1, 2, 0, 16], []) for name in pasts)
    for value in [value for value in graph.input if value.name in pasts]:
        graph.input.remove(value)
    names = {"audio_features": "encoder_input_ids", "input_ids": "decoder_input_ids"}
    for value in graph.input:
        value.name = names[value.name]
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    onnx.save(helper.make_model(graph, opset_imports=encoder.opset_import, ir_version=10), folder / "init.onnx")

    config = json.loads((folder / "genai_config.json").read_text())
    outputs = config["model"].pop("encoder")["outputs"]
    config["model"]["decoder"]["outputs"] |= {key: name for key, name in outputs.items() if key.startswith("cross")}
    config["model"]["encoder_decoder_init"] = {"filename": "init.onnx"}
    (folder / "genai_config.json").write_text(json.dumps(config))
    (folder / "encoder.onnx").unlink()
