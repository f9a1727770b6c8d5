"""A real device: ONNX Runtime's WebGPU provider. docs/devices.md says how to run it without a GPU."""

import os
import shutil

import numpy as np
import onnx
import pytest

import ortgen as og
from ortgen.api.devices import available_devices
from support import exports
from support.checkpoints import VOCAB_SIZE
from support.generation import greedy, run, start
from support.lora import add_lora_inputs, write_adapter
from support.seam import Seam, bytes_copied

pytestmark = pytest.mark.skipif("VK_DRIVER_FILES" not in os.environ, reason="VK_DRIVER_FILES names no Vulkan driver")

PROMPT = [11, 50, 123, 7, 200]
LOGITS_ROW = VOCAB_SIZE * 4


@pytest.fixture(scope="module")
def model(tiny_fp32):
    return og.Model(tiny_fp32, device="webgpu", threads=1)


@pytest.fixture(scope="module")
def capturable(tiny_fp32, tmp_path_factory):
    """The builder's form for graph capture, which takes the total length from the mask's sums, not its shape."""
    folder = shutil.copytree(tiny_fp32, tmp_path_factory.mktemp("capturable") / "model")
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    prelude = onnx.parser.parse_graph("""part () => () <int64[1] columns = {1}, int32[1] one = {1}> {
        mask = Cast<to=6>(attention_mask)
        lengths = ReduceSum<keepdims=0>(mask, columns)
        last = Sub(lengths, one)
        total = ReduceMax<keepdims=0>(lengths)
    }""")
    nodes = [*prelude.node, *(node for node in model.graph.node if not node.name.startswith("/mask/"))]
    for node in nodes:
        if node.op_type == "GroupQueryAttention":
            node.input[5:7] = ["last", "total"]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(prelude.initializer)
    onnx.save(model, folder / "model.onnx")
    return folder


@pytest.fixture
def log():
    entries = []
    og.set_log_callback(entries.append)
    og.set_log_options(enabled=True, ansi_tags=False)
    yield entries
    og.set_log_options(enabled=False, ansi_tags=True, model_input_values=False, ort_lib=False)
    og.set_log_callback(None)


def test_the_probes_find_it(tiny_fp32):
    assert og.is_webgpu_available()
    assert "webgpu" in available_devices()
    assert og.Model(tiny_fp32, device="auto").device_type != "CPU"


def test_it_gives_the_cpus_tokens(model, tiny_oracle):
    assert (model.device_type, model.info.tuned) == ("WebGPU", False)
    assert greedy(model, PROMPT, 12) == tiny_oracle.greedy(PROMPT, 12)


def test_a_long_prompt_is_right_even_where_one_long_pass_is_not(model, tiny_oracle):
    seam = Seam(model, tiny_oracle.logits)
    seam.feed([(seam.new(), 70, 70)])


def test_only_the_logits_that_are_read_reach_the_host(model):
    start(model, PROMPT * 12)  # The first long prompt also checks the device.
    generators = []
    assert bytes_copied(lambda: generators.append(start(model, PROMPT * 12)))["to_host"] <= LOGITS_ROW
    run(generators[0], 1)
    for _ in range(25):
        copied = bytes_copied(lambda: run(generators[0], 1))
        assert copied["to_host"] == LOGITS_ROW
    assert copied["within"] == LOGITS_ROW
    assert copied["to_device"] == 8 * (85 + 1) + 12  # The mask and one id as int64, and the ends of the logits' copy.


def test_moving_the_cache_stays_on_the_device(model, tiny_oracle):
    seam = Seam(model, tiny_oracle.logits)
    batch = [seam.new(30), seam.new(9)]
    copied = bytes_copied(lambda: seam.step(batch))
    assert copied["within"] > 2 * LOGITS_ROW == copied["to_host"]


def test_batches_forks_and_rewinds(model, tiny_oracle):
    Seam(model, tiny_oracle.logits).wander(25)


@pytest.mark.parametrize("variant", ["float16", "no_cache"])
def test_other_exports(tmp_path, variant):
    model = og.Model(exports.write_export(tmp_path, variant), device="webgpu", threads=1)
    Seam(model, exports.reference_logits, tolerance=2e-2).wander(12)


def test_the_cache_can_be_read(model, tiny_fp32):
    on_cpu, on_device = (
        start(m, PROMPT).get_output("present.1.value") for m in (og.Model(tiny_fp32, threads=1), model)
    )
    np.testing.assert_allclose(on_device, on_cpu, atol=2e-4)


def test_an_adapter_applies(tiny_fp32, tiny_checkpoint, tmp_path):
    oracle = write_adapter(tmp_path / "a.onnx_adapter", tiny_checkpoint, seed=0)
    model = og.Model(add_lora_inputs(tiny_fp32, tmp_path / "model"), device="webgpu", threads=1)
    adapters = og.Adapters(model)
    adapters.load(tmp_path / "a.onnx_adapter", "a")
    generator = start(model, PROMPT)
    generator.set_active_adapter(adapters, "a")
    assert run(generator, 4) == oracle.greedy(PROMPT, 4)


@pytest.mark.parametrize("asked_by", ["generator", "config"])
def test_captured_steps_have_fixed_shapes_and_the_same_logits(capturable, tiny_oracle, log, asked_by):
    config = og.Config(capturable)
    config.set_provider_option("webgpu", "enableInt64", "1")
    config.set_provider_option("webgpu", "enableGraphCapture", "1" if asked_by == "config" else "0")
    og.set_log_options(ort_lib=True)
    seam = Seam(og.Model(config, threads=1), tiny_oracle.logits, capture=4 if asked_by == "generator" else 0)
    batch = [seam.new(5), seam.new(9)]
    og.set_log_options(model_input_values=True)
    for _ in range(5):
        seam.step(batch)
    og.set_log_options(model_input_values=False)
    assert sum("attention_mask int64[2, 256]" in entry for entry in log) == 5
    assert any("Replaying the captured" in entry for entry in log)
    seam.wander(15)
    long = [seam.new(253)]
    for _ in range(6):  # Outgrows its buffers.
        seam.step(long)
    assert not [entry for entry in log if "graph capture is off" in entry]


def test_a_graph_that_cannot_be_captured_runs_plainly(model, tiny_oracle, log):
    params = og.GeneratorParams(model)
    params.try_use_cuda_graph_with_max_batch_size(1)
    generator = og.Generator(model, params)
    generator.append_tokens(PROMPT)
    assert run(generator, 4) == tiny_oracle.greedy(PROMPT, 4)
    assert sum("graph capture is off" in entry for entry in log) == 1


def test_a_device_that_is_not_there_is_an_error(tiny_fp32):
    with pytest.raises(og.ModelError, match="device 7 of the WebGpu provider"):
        og.Model(tiny_fp32, device="webgpu:7")
    config = og.Config(tiny_fp32)
    config.append_provider("webgpu")
    config.set_decoder_provider_options_hardware_device_type("webgpu", "NPU")
    with pytest.raises(og.ModelError, match="hardware filter"):
        og.Model(config)


def test_a_library_in_use_cannot_be_unregistered(model):
    with pytest.raises(RuntimeError, match="while a model on a device"):
        og.unregister_execution_provider_library("ortgen.webgpu")
