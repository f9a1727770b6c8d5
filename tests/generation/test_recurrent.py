"""Models whose layers keep a state, which cannot be cut back as a cache can."""

import json
import shutil

import numpy as np
import onnx
import pytest

import ortgen as og
from support.generation import NO_EOS, begin, continuation, drain, random_tokens, run, start, step, tokens_of
from support.hooks import cache_bytes, new_sequence, raw_forward
from support.hybrids import make_hybrid
from support.plain_ort import PlainOrt
from support.raw import all_logits
from support.seam import Seam

TEXT = random_tokens(300)


@pytest.fixture(scope="module", params=["lfm2", "qwen3_5"])
def folder(request, tmp_path_factory):
    return make_hybrid(tmp_path_factory.mktemp(request.param), request.param, "fp32")


@pytest.fixture(scope="module", params=[True, False], ids=["tuned", "stock"])
def hybrid(request, folder):
    model = og.Model(folder, threads=1, tuned=request.param)
    assert model.info.reason.startswith("every layer") == request.param, model.info.reason
    return model


def reused(engine, model, prompt):
    """How much of the prompt came from the cache, having checked that the text is unchanged."""
    request = begin(engine, prompt, 30, **NO_EOS)
    events = drain(engine)
    assert tokens_of(events, request) == continuation(model, prompt, 30, **NO_EOS)
    return events[-1].usage.cached_prompt_tokens


def test_batches_forks_and_rewinds_match_plain_onnx_runtime(hybrid, folder):
    Seam(hybrid, PlainOrt(folder).logits, tolerance=1e-3, coarse=True).wander(120)
    assert cache_bytes(hybrid) == 0


@pytest.mark.parametrize("family", ["lfm2", "qwen3_5"])
def test_logits_are_bit_identical_whatever_the_batch_chunks_and_threads(family, tmp_path):
    folder = make_hybrid(tmp_path, family, "int4")
    one, three = (og.Model(folder, threads=threads) for threads in (1, 3))
    whole = all_logits(one, TEXT)
    for chunk in (1, 2, 17, 18, 100):
        assert (all_logits(three, TEXT, chunk) == whole).all()
    Seam(three, lambda tokens: all_logits(one, tokens), tolerance=0, coarse=True).wander(150)


def test_a_sequence_goes_back_to_its_marks(hybrid):
    sequence = new_sequence(hybrid)
    for length in (30, 75):
        sequence.mark(length)
    for first in range(0, 300, 50):
        raw_forward(hybrid, [(sequence, TEXT[first : first + 50], 0)])
    assert [sequence.truncate(length) for length in (300, 299, 200, 75, 74, 29)] == [300, 250, 75, 75, 30, 0]


def test_a_refused_draft_costs_no_replay_on_the_tuned_path(folder):
    model = og.Model(folder, threads=1)
    sequence = new_sequence(model)
    for kept in (1, 5, 17, 2, 1, 1, 9, 16):
        length = len(sequence)
        raw_forward(model, [(sequence, TEXT[:17], 0)])
        assert sequence.truncate(length + kept) == length + kept


def test_rewinding_to_any_length_repeats_the_logits(hybrid):
    expected, generator = all_logits(hybrid, TEXT), start(hybrid, TEXT, chunk_size=64)
    for length in (299, 290, 256, 130, 129, 17, 1):
        generator.rewind_to(length)
        np.testing.assert_allclose(generator.get_logits()[0, 0], expected[length - 1], atol=1e-3)


@pytest.mark.parametrize(("snapshots", "passes"), [(True, range(1, 5)), (False, range(12, 30))])
def test_snapshot_state_spares_a_rewind_its_replay(hybrid, log_to, snapshots, passes):
    generator = start(hybrid, TEXT[:100], chunk_size=8, **NO_EOS)
    run(generator, 100)
    if snapshots:
        generator.snapshot_state()
    first = run(generator, 40)
    generator.rewind_to(200)
    logged = []
    log_to(logged.append, "model_output_shapes")
    assert run(generator, 1) == first[:1]
    assert sum("logits" in entry for entry in logged) in passes


def test_beams_are_those_of_a_search_without_a_cache(hybrid, folder):
    plain, beams = PlainOrt(folder), [(0.0, TEXT[:20])]
    for _ in range(8):
        extended = []
        for score, tokens in beams:
            logits = plain.logits(tokens)[-1].astype(np.float64)
            scores = score + logits - np.log(np.exp(logits).sum())
            extended += [(value, [*tokens, token]) for token, value in enumerate(scores) if token != 2]
        beams = sorted(extended, reverse=True)[:3]
    assert continuation(hybrid, TEXT[:20], 8, num_beams=3, **NO_EOS) == beams[0][1][20:]


def test_speculation_changes_no_token(hybrid, folder):
    prompt = TEXT[:6] * 5
    expected = run(start(hybrid, prompt, **NO_EOS), 60)
    looking_up = start(hybrid, prompt, speculation={"ngram_size": 2, "cooldown": False}, **NO_EOS)
    drafting = start(hybrid, prompt, speculation={"draft_model": og.Model(folder, threads=1)}, **NO_EOS)
    assert run(looking_up, 60) == run(drafting, 60) == expected
    assert drafting.get_speculative_stats()["draft_tokens_accepted"] > 30


def test_a_prompt_is_reused_even_if_its_last_tokens_are_rewritten(hybrid):
    engine = og.Engine(hybrid)
    prompts = [TEXT[:100], TEXT[:100], TEXT[:97] + TEXT[200:230]]
    assert [reused(engine, hybrid, prompt) for prompt in prompts] == [0, 92, 92]


def test_a_shared_preamble_is_reused_from_its_third_prompt_on(hybrid):
    engine = og.Engine(hybrid)
    prompts = [TEXT[:100] + random_tokens(40, seed) for seed in (1, 2, 3)]
    prompts.append(prompts[0][:102] + random_tokens(40, 4))  # The first shares more, but has no snapshot there.
    assert [reused(engine, hybrid, prompt) for prompt in prompts] == [0, 0, 100, 100]


def test_requests_that_arrive_together_read_their_preamble_once(hybrid):
    engine = og.Engine(hybrid, pass_budget=1000)
    prompts = [TEXT[:100] + random_tokens(40, seed) for seed in (1, 2, 3)]
    requests = [begin(engine, prompt, 6) for prompt in prompts]
    assert tokens_of(drain(engine), requests[2]) == continuation(hybrid, prompts[2], 6)
    assert engine.get_stats().cached_prompt_tokens == 200


def test_states_count_against_the_budget_and_pre_emption_changes_no_text(hybrid):
    with pytest.raises(og.ArgumentError, match="at least") as refusal:
        og.Engine(hybrid, kv_cache_bytes=1)
    budget = 3 * int(str(refusal.value).split("at least ")[1].split()[0])
    engine = og.Engine(hybrid, kv_cache_bytes=budget)
    prompts = [random_tokens(30, seed) for seed in range(5)]
    requests, events = [begin(engine, prompt, 50, **NO_EOS) for prompt in prompts], []
    assert engine.get_stats().running == 3
    while engine.has_pending_requests():
        events += step(engine)
        assert not hybrid.info.tuned or cache_bytes(hybrid) <= budget
    assert engine.get_stats().preemptions > 0
    for request, prompt in zip(requests, prompts, strict=True):
        assert tokens_of(events, request) == continuation(hybrid, prompt, 50, **NO_EOS)


def test_a_cache_is_named_by_its_layers_true_number(folder):
    tuned, stock = (start(og.Model(folder, threads=1, tuned=flag), TEXT[:20]) for flag in (True, False))
    np.testing.assert_allclose(tuned.get_output("present.2.key"), stock.get_output("present.2.key"), atol=1e-3)
    with pytest.raises(og.ArgumentError, match="no output named"):
        tuned.get_output("present.0.key")


def test_states_may_have_other_names(folder, tmp_path):
    renamed = shutil.copytree(folder, tmp_path / "renamed")
    graph, config = onnx.load(renamed / "model.onnx", load_external_data=False), renamed / "genai_config.json"
    for value in graph.graph.input:
        value.name = value.name.replace("past.", "before.")
    for node in graph.graph.node:
        node.input[:] = [name.replace("past.", "before.") for name in node.input]
    onnx.save(graph, renamed / "model.onnx")
    config.write_text(json.dumps(json.loads(config.read_text(encoding="utf-8"))).replace("past.", "before."))
    expected = continuation(og.Model(folder, threads=1), TEXT[:20], 10)
    for tuned in (True, False):
        assert continuation(og.Model(renamed, threads=1, tuned=tuned), TEXT[:20], 10) == expected


def test_another_update_rule_is_left_to_onnx_runtime(tmp_path):
    folder = make_hybrid(tmp_path, "qwen3_5", "fp32")
    graph = onnx.load(folder / "model.onnx", load_external_data=False)
    node = next(node for node in graph.graph.node if node.op_type == "LinearAttention")
    next(attribute for attribute in node.attribute if attribute.name == "update_rule").s = b"delta"
    onnx.save(graph, folder / "model.onnx")
    model = og.Model(folder, threads=1)
    assert "not the plain gated delta rule" in model.info.reason
    np.testing.assert_allclose(all_logits(model, TEXT[:30], 7), PlainOrt(folder).logits(TEXT[:30]), atol=1e-3)
