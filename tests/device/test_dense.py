"""The dense path on a real device, which float32 graphs take."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import ortgen as og
from ortgen.api.devices import available_devices
from support import exports
from support.checkpoints import VOCAB_SIZE
from support.devices import DEVICE, needs_device
from support.generation import greedy, run, start
from support.hybrids import make_hybrid
from support.lora import add_lora_inputs, write_adapter
from support.plain_ort import PlainOrt
from support.seam import Seam, bytes_copied

pytestmark = needs_device
# CUDA has no float32 attention, and so leaves it, with its cache, to the CPU.
webgpu_only = pytest.mark.skipif(DEVICE != "webgpu", reason="it needs WebGPU")

PROMPT = [11, 50, 123, 7, 200]
LOGITS_ROW = VOCAB_SIZE * 4


@pytest.fixture(scope="module")
def model(tiny_fp32):
    return og.Model(tiny_fp32, device=DEVICE, threads=1)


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


def test_the_probes_find_it(tiny_fp32):
    assert getattr(og, f"is_{DEVICE}_available")()
    assert DEVICE in available_devices()
    assert og.Model(tiny_fp32, device="auto").device_type != "CPU"


def test_it_gives_the_cpus_tokens(model, tiny_oracle):
    assert (model.device_type.lower(), model.info.tuned) == (DEVICE, False)
    assert model.info.reason == "its activations are not float16 or bfloat16"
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
    assert copied["to_device"] == 8 * (85 + 2) + 12  # The mask, an id and a row as int64; the ends of the logits' copy.


def test_moving_the_cache_stays_on_the_device(model, tiny_oracle):
    seam = Seam(model, tiny_oracle.logits)
    batch = [seam.new(30), seam.new(9)]
    copied = bytes_copied(lambda: seam.step(batch))
    assert copied["within"] > 2 * LOGITS_ROW == copied["to_host"]


def test_batches_forks_and_rewinds(model, tiny_oracle):
    Seam(model, tiny_oracle.logits).wander(25)


def test_prompts_of_different_lengths_share_a_run(model, tiny_oracle):
    seam = Seam(model, tiny_oracle.logits)

    def runs(lengths):
        batch = [seam.new() for _ in lengths]
        count = bytes_copied(lambda: seam.feed([(row, n, 1) for row, n in zip(batch, lengths, strict=True)]))["runs"]
        seam.step(batch)
        return count

    assert runs([3, 14, 1, 9]) == runs([14])


def test_four_threads(model, tiny_oracle):
    prompts = [[seed, *PROMPT] for seed in range(10, 18)]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda prompt: greedy(model, prompt, 6), prompts))
    assert replies == [tiny_oracle.greedy(prompt, 6) for prompt in prompts]


@webgpu_only
def test_attention_on_the_cpu_is_reported(tiny_fp32):
    config = og.Config(tiny_fp32)
    config.set_provider_option("webgpu", "forceCpuNodeNames", "/layers.0/attention/GroupQueryAttention")
    with pytest.warns(UserWarning, match="leaves GroupQueryAttention .* to the CPU.*float16") as caught:
        og.Model(config, threads=1)
    assert len(caught) == 1


@pytest.mark.parametrize("variant", ["float16", "no_cache"])
def test_other_exports(tmp_path, variant):
    model = og.Model(exports.write_export(tmp_path, variant), device=DEVICE, threads=1)
    Seam(model, exports.reference_logits, tolerance=2e-2).wander(12)


def test_the_cache_can_be_read(model, tiny_fp32):
    on_cpu, on_device = (
        start(m, PROMPT).get_output("present.1.value") for m in (og.Model(tiny_fp32, threads=1), model)
    )
    np.testing.assert_allclose(on_device, on_cpu, atol=2e-4)


def test_an_adapter_applies(tiny_fp32, tiny_checkpoint, tmp_path):
    oracle = write_adapter(tmp_path / "a.onnx_adapter", tiny_checkpoint, seed=0)
    model = og.Model(add_lora_inputs(tiny_fp32, tmp_path / "model"), device=DEVICE, threads=1)
    adapters = og.Adapters(model)
    adapters.load(tmp_path / "a.onnx_adapter", "a")
    generator = start(model, PROMPT)
    generator.set_active_adapter(adapters, "a")
    assert run(generator, 4) == oracle.greedy(PROMPT, 4)


@webgpu_only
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


@webgpu_only
def test_a_graph_that_cannot_be_captured_runs_plainly(model, tiny_oracle, log):
    params = og.GeneratorParams(model)
    params.try_use_cuda_graph_with_max_batch_size(1)
    generator = og.Generator(model, params)
    generator.append_tokens(PROMPT)
    assert run(generator, 4) == tiny_oracle.greedy(PROMPT, 4)
    assert sum("graph capture is off" in entry for entry in log) == 1


@webgpu_only
def test_a_device_that_is_not_there_is_an_error(tiny_fp32):
    with pytest.raises(og.ModelError, match="device 7 of the WebGpu provider"):
        og.Model(tiny_fp32, device="webgpu:7")
    config = og.Config(tiny_fp32)
    config.append_provider("webgpu")
    config.set_decoder_provider_options_hardware_device_type("webgpu", "NPU")
    with pytest.raises(og.ModelError, match="hardware filter"):
        og.Model(config)


@webgpu_only
def test_a_library_in_use_cannot_be_unregistered(model):
    with pytest.raises(RuntimeError, match="while a model on a device"):
        og.unregister_execution_provider_library("ortgen.webgpu")


@webgpu_only
@pytest.mark.parametrize("family", ["lfm2", "qwen3_5"])
def test_a_recurrent_state_stays_on_the_device(family, tmp_path):
    folder = make_hybrid(tmp_path, family, "fp32")
    seam = Seam(og.Model(folder, device=DEVICE, threads=1), PlainOrt(folder).logits, tolerance=5e-3, coarse=True)
    seam.wander(25, longest=40)
    sequence = seam.new(5)
    assert bytes_copied(lambda: seam.step([sequence]))["to_host"] <= 2 * LOGITS_ROW
