"""What only CUDA has: attention kernels for each head size, and captures that other threads can break."""

import ctypes
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest

import ortgen as og
from support.checkpoints import EOS_ID
from support.devices import DEVICE, TOLERANCE, assert_greedy, converted
from support.generation import greedy, random_tokens, run, start
from support.raw import all_logits
from support.seam import Seam

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="it needs CUDA")


@pytest.mark.parametrize("tuned", [True, False], ids=["paged", "dense"])
@pytest.mark.parametrize(("head_size", "heads", "kv_heads"), [(64, 4, 1), (96, 2, 2), (128, 2, 1)])
def test_real_head_sizes_in_a_long_context(tmp_path, head_size, heads, kv_heads, tuned):
    shape = {"hidden_size": head_size * heads, "num_attention_heads": heads, "num_key_value_heads": kv_heads}
    folder = converted(tmp_path, "llama", max_position_embeddings=2048, **shape)
    model = og.Model(folder, device="cuda", tuned=tuned)
    assert model.info.tuned == tuned
    seam = Seam(model, partial(all_logits, og.Model(folder, threads=1)), tolerance=TOLERANCE)
    batch = [seam.new(1022), seam.new(2), seam.new(254)]
    for _ in range(5):  # Past 1,024, attention is split along the cache.
        seam.step(batch)
    batch[0].truncate(300)
    seam.step(batch)


def test_float32_attention_is_reported(tiny_fp32):
    with pytest.warns(UserWarning, match="leaves GroupQueryAttention .* to the CPU.*float16"):
        og.Model(tiny_fp32, device="cuda")


def test_the_rewrite_keeps_onnx_runtimes_fusion_of_the_gate(tiny_fp16, tmp_path):
    def gate_operators(tuned):
        config, options = og.Config(tiny_fp16), {"enable_profiling": str(tmp_path / str(tuned))}
        config.overlay({"model": {"decoder": {"session_options": options}}})
        greedy(og.Model(config, device="cuda", tuned=tuned), [5, 6], 2)
        events = json.loads(next(tmp_path.glob(f"{tuned}*.json")).read_text())
        return {event.get("args", {}).get("op_name") for event in events} & {"Sigmoid", "QuickGelu", "SwiGLU"}

    assert gate_operators(True) == gate_operators(False) != set()


def test_four_threads_share_the_dense_paths_captures(tiny_fp16, tiny_oracle):
    config = og.Config(tiny_fp16)
    config.set_provider_option("cuda", "enable_cuda_graph", "1")
    reply = partial(greedy, og.Model(config, tuned=False), count=4)
    prompts = [random_tokens(length, seed=length) for length in range(5, 17)]
    alone = [reply(prompt) for prompt in prompts]
    for prompt, tokens in zip(prompts, alone, strict=True):
        assert_greedy(tiny_oracle, prompt, tokens)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reply, prompts * 20)) == alone * 20


def step_batches_of_new_sizes(model, oracle):
    """Each size is recorded as it first comes."""
    for size in (2, 8, 16):
        prompts = [[10 + row, 5, 6] for row in range(size)]
        generator = start(model, prompts, batch_size=size)
        run(generator, 6)
        for row, prompt in enumerate(prompts):
            reply = generator.get_sequence(row).tolist()[len(prompt) :]
            assert_greedy(oracle, prompt, reply[: [*reply, EOS_ID].index(EOS_ID) + 1])


def beside(other, action):
    """Runs `action` while another thread calls `other` again and again."""
    done = threading.Event()

    def repeat():
        while not done.wait(1e-4):
            other()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            action()
        finally:
            done.set()
        repeating.result()


def test_a_step_survives_another_library_breaking_its_capture(tiny_fp16, tiny_oracle, log):
    for _ in range(10):  # The other thread must come just as a step is being recorded.
        model = og.Model(tiny_fp16, device="cuda")
        loaded = (part.path for part in psutil.Process().memory_maps())
        runtime = ctypes.CDLL(next(path for path in loaded if "cudart" in Path(path).name))
        beside(runtime.cudaDeviceSynchronize, partial(step_batches_of_new_sizes, model, tiny_oracle))
        if any("a step runs without capture" in entry for entry in log):
            return
    pytest.fail("no capture was broken")


def test_a_capture_leaves_a_model_on_another_card_alone(tiny_fp16, tiny_oracle):
    try:
        og.Model(tiny_fp16, device="cuda:1")
    except og.ModelError:
        pytest.skip("it needs two cards")

    def load_and_generate():
        other = og.Model(tiny_fp16, device="cuda:1")
        assert other.info.reason == "every layer runs on PagedAttention, with captured steps"
        assert_greedy(tiny_oracle, [5, 6, 7], greedy(other, [5, 6, 7], 4))

    beside(load_and_generate, lambda: step_batches_of_new_sizes(og.Model(tiny_fp16, device="cuda"), tiny_oracle))
