"""The tuned path on a device: its logits, what it copies, and when it gives way to the dense path."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import ortgen as og
from support.checkpoints import FAMILY_CONFIGS, LONGROPE, VOCAB_SIZE
from support.devices import DEVICE, TOLERANCE, assert_greedy, converted, needs_device
from support.generation import NO_EOS, begin, drain, greedy, random_tokens, run, start, step, tokens_of
from support.raw import all_logits
from support.seam import Seam, bytes_copied
from support.system import needs_fork

pytestmark = needs_device

PROMPT = [11, 50, 123, 7, 200]
BLOCK_BYTES = 256 * 256  # Tokens, times the tiny model's bytes for each.


@pytest.fixture
def seam(paged, tiny_oracle):
    return Seam(paged, tiny_oracle.logits, tolerance=TOLERANCE)


def test_it_is_the_default(paged, tiny_oracle):
    assert (paged.info.tuned, paged.info.reason) == (True, "every layer runs on PagedAttention, with captured steps")
    assert_greedy(tiny_oracle, PROMPT, greedy(paged, PROMPT, 20))


def test_batches_forks_and_rewinds(seam):
    seam.wander(40, longest=300)


def test_replayed_steps_cross_a_blocks_edge_beside_a_filler_row(seam):
    batch = [seam.new(253), seam.new(2), seam.new(40)]
    for _ in range(6):
        seam.step(batch)


def test_the_pool_keeps_its_blocks_when_it_grows(tiny_fp16, tiny_oracle):
    seam = Seam(og.Model(tiny_fp16, device=DEVICE, threads=1), tiny_oracle.logits, tolerance=TOLERANCE)
    batch = [seam.new(7), seam.new(9)]
    seam.step(batch)
    others = [seam.new(3) for _ in range(12)]
    seam.step(batch)
    seam.step(others)


def test_prompts_and_decode_rows_share_one_run(seam):
    decoding = seam.new(10)
    feeds = [(seam.new(), length, 1) for length in (1, 2, 7, 19, 33, 64, 100, 260)] + [(decoding, 1, 1)]
    seam.feed([(sequence.fork(), count, rows) for sequence, count, rows in feeds])  # The pool grows.
    copied = bytes_copied(lambda: seam.feed(feeds))
    assert (copied["runs"], copied["within"]) == (1, 0)


def test_an_engine_reads_eight_prompts_in_one_pass(paged):
    engine = og.Engine(paged)
    requests = [begin(engine, random_tokens(20 + 30 * i, seed=i), 1) for i in range(8)]
    events = []
    assert bytes_copied(lambda: events.extend(step(engine)))["runs"] == 1
    assert [len(tokens_of(events, request)) for request in requests] == [1] * 8


def test_a_fork_moves_less_than_a_block_and_a_rewind_nothing(seam):
    parent = seam.new(300)
    child = parent.fork()
    seam.step([parent.fork()])  # The pool grows.
    assert bytes_copied(lambda: seam.step([parent, child]))["within"] == BLOCK_BYTES * 44 // 256
    child.truncate(270)
    assert bytes_copied(lambda: seam.step([parent, child]))["within"] == 0


def test_no_cache_moves_when_requests_join_and_leave(tiny_fp16, tiny_oracle):
    engine, prompts, events = og.Engine(og.Model(tiny_fp16, device=DEVICE, threads=1), max_batch_size=3), {}, []

    def serve():
        for index in range(18):
            prompt = [10 + index, *random_tokens(5 + index % 6 * 40, seed=index)]
            prompts[begin(engine, prompt, 9 - index % 6, **NO_EOS)] = prompt
            events.extend(step(engine) + step(engine))
        events.extend(drain(engine))

    assert bytes_copied(serve)["within"] == 0
    for index, (request, prompt) in enumerate(prompts.items()):
        reply = tokens_of(events, request)
        assert len(reply) == 9 - index % 6
        assert_greedy(tiny_oracle, prompt, reply)


@pytest.mark.parametrize(
    "options", [{}, {"do_sample": True, "top_k": 40, "top_p": 0.9}, {"repetition_penalty": 1.2}], ids=str
)
def test_a_steady_step_is_one_run_and_under_a_kibibyte_a_row(paged, options):
    generator = start(paged, [PROMPT, PROMPT[::-1], [9] * 5], batch_size=3, random_seed=0, **NO_EOS, **options)
    run(generator, 2)
    for _ in range(5):
        copied = bytes_copied(generator.generate_next_token)
        assert (copied["runs"], copied["within"]) == (1, 0)
        assert 0 < copied["to_host"] < 3 * 1024


@pytest.mark.parametrize(
    ("options", "fetches"),
    [
        ({"do_sample": False, "no_repeat_ngram_size": 1}, False),
        ({"top_k": 20, "temperature": 1.5}, False),
        ({"top_k": 30, "top_p": 0.8, "presence_penalty": 2.0}, False),
        ({"top_k": 0, "top_p": 0.7, "temperature": 0.6}, False),
        ({"top_k": 0, "min_p": 0.2}, False),
        ({"top_k": 0, "top_p": 0.95, "temperature": 3.0}, True),
        ({"top_k": 100}, True),
        ({"top_k": 5, "logit_bias": {8: 5.0}}, True),
    ],
    ids=str,
)
def test_a_seed_gives_the_same_tokens_from_the_shortlist_and_from_the_row(paged, options, fetches):
    listed, whole = (start(paged, PROMPT, **{"do_sample": True, "random_seed": 3} | options) for _ in range(2))
    tokens, expected = [], []
    to_host = bytes_copied(lambda: tokens.extend(run(listed, 12)))["to_host"]
    for _ in range(12):
        whole.get_logits()
        expected += run(whole, 1)
    assert tokens == expected
    assert (to_host > 12 * 1024) == fetches


@pytest.mark.parametrize(
    ("options", "kept"), [({"top_p": 0.75}, 3), ({"min_p": 0.3}, 3), ({"top_p": 0.45, "min_p": 0.1}, 2)], ids=str
)
def test_a_nucleus_is_drawn_from_in_proportion(paged, options, kept):
    chances, tokens, rows = np.array([0.4, 0.25, 0.15, 0.1]), [300, 7, 120, 50], 100
    logits = np.full((rows, 1, VOCAB_SIZE), np.log(0.1 / (VOCAB_SIZE - 4)), np.float32)
    logits[..., tokens] = np.log(chances)
    generator = start(paged, [[5]] * rows, batch_size=rows, do_sample=True, top_k=0, random_seed=0, **options)
    counts = np.zeros(VOCAB_SIZE)
    for _ in range(10):
        generator.set_logits(logits)
        generator.generate_next_token()
        counts += np.bincount(generator.get_next_tokens(), minlength=VOCAB_SIZE)
    assert counts[tokens[:kept]].sum() == 10 * rows
    np.testing.assert_allclose(counts[tokens[:kept]] / (10 * rows), chances[:kept] / chances[:kept].sum(), atol=0.05)


def test_logits_that_are_held_survive_the_steps_of_others(paged, tiny_oracle):
    generators = [start(paged, [*PROMPT, last]) for last in range(20, 24)]
    for generator in generators:
        generator.append_tokens([30])  # A decode step, into the same fixed buffer.
    for last, generator in enumerate(generators, 20):
        expected = tiny_oracle.logits([*PROMPT, last, 30])[-1]
        np.testing.assert_allclose(generator.get_logits()[0, 0], expected, atol=TOLERANCE)


@needs_fork
def test_a_forked_child_is_refused_the_logits(paged):
    generator = start(paged, PROMPT)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            generator.get_logits()
        except og.ArgumentError as error:
            os._exit("before a fork" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_few_rows_of_a_large_batch_are_fetched_alone(paged, tiny_oracle):
    engine = og.Engine(paged)
    prompts = [[10 + index, 5] for index in range(16)]
    requests = [begin(engine, prompt, 1, logit_bias={0: 1e-3} if prompt == [17, 5] else {}) for prompt in prompts]
    events = []
    assert bytes_copied(lambda: events.extend(step(engine)))["to_host"] == 4 * (16 * 3 * 64 + VOCAB_SIZE)
    for prompt, request in zip(prompts, requests, strict=True):
        assert_greedy(tiny_oracle, prompt, tokens_of(events, request))


def test_the_cache_can_be_read(paged, tiny_fp32):
    prompt = random_tokens(260)
    for name in ("present.0.key", "present.1.value"):
        on_cpu, on_device = (start(m, prompt).get_output(name) for m in (og.Model(tiny_fp32, threads=1), paged))
        np.testing.assert_allclose(on_device, on_cpu, atol=TOLERANCE)


def test_four_threads_and_two_models_use_one_device_thread(paged, tiny_fp16, tiny_oracle):
    models, barrier = [paged, og.Model(tiny_fp16, device=DEVICE, threads=1)], threading.Barrier(4)

    def generate(index):
        barrier.wait()
        for prompt in (random_tokens(4 + 9 * turn, seed=4 * turn + index) for turn in range(3)):
            assert_greedy(tiny_oracle, prompt, greedy(models[index % 2], prompt, 10))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(generate, range(4)))


@pytest.mark.filterwarnings("ignore:WebGPU leaves GroupQueryAttention")
@pytest.mark.parametrize("family", [name for name in FAMILY_CONFIGS if name != "llama"])
def test_each_family_agrees_with_the_cpu(tmp_path, family):
    folder, tokens = converted(tmp_path, family), random_tokens(14)
    model = og.Model(folder, device=DEVICE, threads=1)
    # WebGPU's PagedAttention refuses a soft cap, and its GroupQueryAttention would ignore it.
    assert model.info.tuned == (family != "gemma2" or DEVICE != "webgpu"), model.info.reason
    assert model.info.tuned or "its paged form failed on WebGpu" in model.info.reason
    expected = all_logits(og.Model(folder, threads=1), tokens)
    np.testing.assert_allclose(all_logits(model, tokens, chunk=13), expected, atol=TOLERANCE)


def test_rotary_tables_switch_by_each_sequences_length(tmp_path):
    folder = converted(tmp_path, "phi3", **LONGROPE)
    model, on_cpu = og.Model(folder, device=DEVICE, threads=1), og.Model(folder, threads=1)
    assert model.info.reason == "every layer runs on PagedAttention, with captured steps"
    reference = partial(all_logits, on_cpu, chunk=1)
    seam = Seam(model, reference, tolerance=TOLERANCE)
    batch = [seam.new(40), seam.new(30), seam.new(3), seam.new(33)]
    for _ in range(4):  # The second passes the switch, at 32.
        seam.step(batch)
    batch[0].truncate(20)
    seam.feed([(batch[0], 15, 15), (batch[1], 2, 0), (batch[2], 1, 1)])

    engine, prompts, events = og.Engine(model), [random_tokens(40), PROMPT, random_tokens(35, seed=1)], []
    requests = [begin(engine, prompt, 3, **NO_EOS) for prompt in prompts]
    assert bytes_copied(lambda: events.extend(drain(engine)))["to_host"] < 9 * 1024  # Only shortlists.
    for prompt, request in zip(prompts, requests, strict=True):
        assert_greedy(SimpleNamespace(logits=reference), prompt, tokens_of(events, request))


def test_it_can_be_turned_off(tiny_fp16, tiny_oracle, monkeypatch):
    dense = og.Model(tiny_fp16, device=DEVICE, threads=1, tuned=False)
    assert (dense.info.tuned, dense.info.reason) == (False, "tuned=False was given")
    monkeypatch.setenv("ORTGEN_CAPTURE", "0")
    uncaptured = og.Model(tiny_fp16, device=DEVICE, threads=1)
    assert uncaptured.info.reason.endswith("without captured steps")
    for model in dense, uncaptured:
        assert_greedy(tiny_oracle, PROMPT, greedy(model, PROMPT, 6))


@pytest.mark.skipif(DEVICE != "webgpu", reason="only WebGPU can be told to put a node on the CPU")
def test_a_graph_that_cannot_be_captured_is_still_paged(tiny_fp16, tiny_oracle):
    config = og.Config(tiny_fp16)
    config.set_provider_option("webgpu", "forceCpuNodeNames", "ortgen.total")
    model = og.Model(config, threads=1)
    assert "PagedAttention, without captured steps, as capture failed" in model.info.reason
    assert_greedy(tiny_oracle, PROMPT, greedy(model, PROMPT, 6))
