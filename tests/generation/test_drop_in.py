"""What programs for onnxruntime-genai rely on. tests/reference runs such programs on both libraries."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import ortgen as og
from support.checkpoints import VOCAB_SIZE
from support.exports import reference_greedy, reference_logits, rewire, write_export
from support.generation import begin, continuation, drain, finish, force, random_tokens, start


def configured(folder, **sections):
    config = og.Config(folder)
    config.overlay(sections)
    return og.Model(config, threads=1)


def test_named_tensors_are_a_mapping_whose_keys_are_a_list_too():
    tensors = og.NamedTensors({"a": [1], "b": [2]})
    assert tensors.keys() == ["a", "b"] != tensors.keys()[::-1]
    assert tensors.keys() == {"b", "a"} == tensors.keys() | {"a"}
    assert {"a"} == tensors.keys() & {"a", "c"} < tensors.keys() <= {"a", "b", "c"}
    for name in tensors:
        del tensors[name]
    assert tensors.get("a") is None
    for kind in (KeyError, RuntimeError):
        with pytest.raises(kind, match="a not found"):
            tensors["a"]


def test_what_cannot_work_says_why(int4):
    calls = {
        "streaming speech": int4.create_streaming_processor,
        "multi-token prediction": lambda: og.MtpGenerator(int4, int4, og.GeneratorParams(int4)),
        "model packages": lambda: og.Config.from_package_ep("package", "cpu"),
    }
    for reason, call in calls.items():
        with pytest.raises(og.ModelError, match=reason):
            call()


@pytest.mark.parametrize(("idle", "others"), [("blank_penalty", {}), ("diversity_penalty", {"num_beams": 2})])
def test_a_penalty_that_is_not_applied_warns(int4, idle, others):
    with pytest.warns(UserWarning, match=f"ignoring {idle}"):
        tokens = continuation(int4, [5, 6], 4, **{idle: 1}, **others)
    assert tokens == continuation(int4, [5, 6], 4, **others)


def test_profiling_that_is_not_turned_on_warns(int4):
    with pytest.warns(UserWarning, match="session_options.enable_profiling"):
        start(int4, [5]).set_runtime_option("enable_profiling", "1")


def test_a_run_option_reaches_onnx_runtime(model):
    generator = start(model, [5])
    generator.set_runtime_option("memory.enable_memory_arena_shrinkage", "nowhere:0")
    with pytest.raises(og.OrtException, match="nowhere"):
        generator.append_tokens([6])


def test_a_prompt_that_fills_the_context_has_logits_but_no_reply(model, tiny_oracle):
    prompt = random_tokens(model.context_length)
    generator = start(model, prompt, speculation={"ngram_size": 1})
    assert [generator.get_logits().argmax()] == tiny_oracle.greedy(prompt, 1)
    with pytest.raises(og.ArgumentError, match="leaves no room to generate"):
        finish(generator)


def test_the_configs_engine_section_gives_the_defaults(tiny_int4):
    batching = {"max_batch_size": 3, "max_scheduled_tokens": 40, "prefix_caching": False}
    model = configured(tiny_int4, engine={"dynamic_batching": batching})
    for keywords, expected in [({}, (3, 40, False)), ({"max_batch_size": 5, "prefix_cache": True}, (5, 40, True))]:
        engine = og.Engine(model, **keywords)
        for _ in range(2):
            begin(engine, random_tokens(50), 1)
            drain(engine)
        limits, reused = engine.get_capabilities(), engine.get_stats().cached_prompt_tokens > 0
        assert (limits.configured_max_batch_size, limits.max_scheduled_tokens, reused) == expected


def test_the_configs_speculative_section_is_applied_or_named(tiny_int4):
    engine = og.Engine(configured(tiny_int4, speculative={"ngram_size": 2}))
    begin(engine, [5] * 9, 20, logit_bias={5: 100})
    drain(engine)
    assert engine.get_speculative_stats()["draft_tokens_accepted"] > 0
    with pytest.warns(UserWarning, match="speculative.tree_width"):
        og.GeneratorParams(configured(tiny_int4, speculative={"tree_width": 2}))
    with pytest.raises(og.ModelError, match=r"speculative section.*max_draft_tokens"):
        og.GeneratorParams(configured(tiny_int4, speculative={"max_draft_tokens": 99}))


def test_rounds_are_counted_by_how_they_end(model, tiny_oracle):
    prompt = random_tokens(5)
    right, engine = tiny_oracle.greedy(prompt, 9), og.Engine(model)
    wrong = [(token + 1) % VOCAB_SIZE for token in right]
    request, buffer = begin(engine, prompt, 9), engine.create_event_buffer(16)
    # After the first token: 2 accepted and a bonus, 1 and a correction, a correction, and 1 and a bonus.
    for draft in (right[1:3], [right[4], wrong[5], right[6]], wrong[6:8], right[7:8]):
        engine.run(buffer)
        request.set_draft_tokens(draft)
    drain(engine)
    expected = {"rounds": 4, "completed_rounds": 4, "interrupted_rounds": 0, "target_forward_passes": 5}
    expected |= {"full_accept_rounds": 2, "partial_accept_rounds": 1, "zero_accept_rounds": 1, "tokens_emitted": 8}
    expected |= {"draft_tokens_proposed": 8, "draft_tokens_evaluated": 6, "draft_tokens_accepted": 4}
    expected |= {"acceptance_length_histogram": [1, 2, 1, 0, 0, 0, 0, 0], "target_verify_forward_passes": 4}
    stats = engine.get_speculative_stats()
    assert {name: stats[name] for name in expected} == expected


def test_a_round_is_active_until_a_rewind_interrupts_it(int4):
    generator = start(int4, [5] * 9, logit_bias={5: 100}, speculation={"ngram_size": 2, "cooldown": False})
    for _ in range(2):
        generator.generate_next_token()
    assert [generator.get_speculative_stats()[f"{state}_rounds"] for state in ("active", "interrupted")] == [1, 0]
    generator.rewind_to(3)
    assert [generator.get_speculative_stats()[f"{state}_rounds"] for state in ("active", "interrupted")] == [0, 1]


def test_a_logits_to_keep_input_that_the_exporter_named(tmp_path):
    path = write_export(tmp_path, "logits_to_keep") / "model.onnx"
    before = '(int64 "onnx::Neg_67") => () { inner_num_logits_to_keep = Identity("onnx::Neg_67") }'
    onnx.save(rewire(onnx.load(path), before), path)
    model, prompt = og.Model(tmp_path, threads=1), random_tokens(6)
    assert continuation(model, prompt, 4) == reference_greedy(prompt, 4)
    np.testing.assert_allclose(og.position_logits(model, prompt), reference_logits(prompt), atol=1e-4)


def test_an_extra_output_of_a_ragged_batch_has_a_row_for_each_prompt(tmp_path):
    model, prompts = og.Model(write_export(tmp_path, "extra_tensors"), threads=1), [[5, 6], [7, 8, 9]]
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.set_model_input("bias", np.zeros((1, 1, VOCAB_SIZE), np.float32))
    generator.append_tokens(prompts)
    expected = [[*reference_logits(prompts[0]).max(-1), 0], reference_logits(prompts[1]).max(-1)]
    np.testing.assert_allclose(generator.get_output("peak"), expected, atol=1e-4)
    force(generator, model.eos_token_ids[0], 10)
    force(generator, 0, 11)
    generator.compute_logits()
    expected = [[0], [reference_logits([7, 8, 9, 10, 11])[-1].max()]]
    np.testing.assert_allclose(generator.get_output("peak"), expected, atol=1e-4)


def test_the_caller_may_still_feed_such_an_input(tmp_path):
    path = write_export(tmp_path, "with_past") / "model.onnx"
    after = '() => (float[B, S, V] logits) { shift = Cast<to=1>("onnx::Neg_1") logits = Add(inner_logits, shift) }'
    onnx.save(rewire(onnx.load(path), '(int64 "onnx::Neg_1") => () {}', after), path)
    model = og.Model(tmp_path, threads=1)
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.set_model_input("onnx::Neg_1", np.array(7))
    generator.append_tokens([5])
    np.testing.assert_allclose(generator.get_logits()[0], reference_logits([5]) + 7, atol=1e-4)


@pytest.mark.parametrize("variant", ["with_past", "no_cache"])
@pytest.mark.parametrize("tuned", [True, False])
def test_a_dynamically_quantised_graph_gives_each_row_what_it_would_alone(tmp_path, variant, tuned):
    path = write_export(tmp_path, variant) / "model.onnx"
    quantize_dynamic(path, path)
    model = og.Model(tmp_path, threads=1, tuned=tuned)

    def logits(prompts):
        generator = start(model, prompts, chunk_size=16)
        for _ in range(3):
            generator.generate_next_token()
        return generator.get_logits()

    prompts = [random_tokens(length, seed=length) for length in (11, 3, 20)]
    np.testing.assert_array_equal(logits(prompts), np.concatenate([logits(prompt) for prompt in prompts]))
