"""Exports with no genai_config.json, through the public API."""

import json

import numpy as np
import pytest

import ortgen as og
from ortgen.loading import is_present, resolve
from support import exports
from support.checkpoints import VOCAB_SIZE
from support.exports import reference_greedy, reference_logits, write_export
from support.generation import greedy, run, start
from support.oracle import log_softmax

PROMPT = [11, 50, 123, 7, 200]


def generate(model, rows, **options):
    params = og.GeneratorParams(model)
    params.input_ids = rows
    params.set_search_options(max_new_tokens=6, **options)
    return model.generate(params)


@pytest.mark.parametrize("variant", ["with_past", "merged", "no_cache", "no_positions", "zoo"])
def test_exports_generate_batch_beam_and_rewind(tmp_path, variant):
    model = og.Model(write_export(tmp_path / "export", variant), threads=1)
    expected = reference_greedy(PROMPT, 6)
    generator = start(model, PROMPT)
    assert run(generator, 6) == expected
    generator.rewind_to(len(PROMPT) + 2)
    assert run(generator, 4) == expected[2:]
    assert [row[-6:] for row in generate(model, [PROMPT, PROMPT[:2]])] == [expected, reference_greedy(PROMPT[:2], 6)]
    plainest = og.Model(write_export(tmp_path / "plainest", "no_cache"), threads=1, tuned=False)
    assert generate(model, [PROMPT], num_beams=3) == generate(plainest, [PROMPT], num_beams=3)


def test_the_config_comes_from_the_graph_and_its_neighbours(tmp_path):
    write_export(tmp_path, "with_past")
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [5, 6], "top_k": 7, "max_length": 20}')
    model = og.Model(tmp_path, threads=1)
    info, options = model.info, og.GeneratorParams(model).get_search_options()
    assert (info.type, info.vocab_size, info.layers, info.kv_heads, info.head_size) == ("gpt2", VOCAB_SIZE, 2, 2, 8)
    assert (model.eos_token_ids, model.bos_token_id, model.pad_token_id) == ([5, 6], 1, 0)
    assert (options["top_k"], options["max_length"]) == (7, exports.CONTEXT_LENGTH)


def test_a_generation_config_with_top_k_0_samples(tmp_path):
    write_export(tmp_path, "with_past")
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "top_k": 0, "temperature": 5}')
    model = og.Model(tmp_path, threads=1)
    assert generate(model, [PROMPT], random_seed=1) != generate(model, [PROMPT], random_seed=2)


def test_a_graph_and_a_tokenizer_are_enough(tmp_path):
    write_export(tmp_path, "no_cache_no_positions")
    (tmp_path / "config.json").unlink()
    (tmp_path / "tokenizer_config.json").write_text('{"eos_token": {"content": "<|im_start|>"}}')
    assert og.Model(tmp_path, threads=1).eos_token_ids == [1]
    (tmp_path / "tokenizer_config.json").unlink()
    path = tmp_path / "tokenizer.json"
    path.write_text(
        path.read_text(encoding="utf-8").replace("<|endoftext|>", "<unk>").replace("<|im_end|>", "</s>"),
        encoding="utf-8",
    )
    model = og.Model(tmp_path, threads=1)
    assert model.eos_token_ids == [2]
    assert greedy(model, PROMPT, 3) == reference_greedy(PROMPT, 3)


@pytest.mark.parametrize("tokenizer", ["", "tokenizer.json"])
def test_a_lone_graph_takes_its_tokenizer_from_elsewhere(tmp_path, tokenizer):
    elsewhere = write_export(tmp_path / "elsewhere", "zoo")
    graph = (elsewhere / "model.onnx").rename(tmp_path / "gpt2-lm-head-10.onnx")
    model = og.Model(graph, tokenizer=elsewhere / tokenizer, threads=1)
    assert og.Tokenizer(model).decode(og.Tokenizer(model).encode("Hello world")) == "Hello world"
    assert greedy(model, PROMPT * 3, 3) == reference_greedy(PROMPT * 3, 3)
    with pytest.raises(og.ModelError, match="tokenizer="):
        og.Model(graph, tokenizer=tmp_path)


def test_a_graph_without_a_head_says_so(tmp_path):
    with pytest.raises(og.ModelError, match=r"no language-model head.*16 wide"):
        og.Model(write_export(tmp_path, "zoo_headless"))


def test_precision_picks_a_variant(tmp_path):
    for name in ("model", "model_q4", "model_quantized", "model_q4f16"):
        write_export(tmp_path, "with_past", f"onnx/{name}.onnx")
    chosen = {
        precision: resolve(tmp_path, precision=precision).graph.stem for precision in (None, "int4", "int8", "q4f16")
    }
    assert chosen == {None: "model", "int4": "model_q4", "int8": "model_quantized", "q4f16": "model_q4f16"}
    assert resolve(tmp_path / "onnx" / "model_q4.onnx").tokenizer_folder.path == tmp_path
    assert (is_present(tmp_path, precision="q4"), is_present(tmp_path, precision="fp16")) == (True, False)
    with pytest.raises(og.ModelError, match="no fp16 model; it has fp32, int8, int4"):
        og.Model(tmp_path, precision="fp16")


def test_the_merged_decoder_is_preferred_to_its_halves(tmp_path):
    for variant, name in [("no_cache", "decoder_model"), ("merged", "decoder_model_merged")]:
        write_export(tmp_path, variant, f"{name}.onnx")
    assert resolve(tmp_path).graph.stem == "decoder_model_merged"


def test_a_graphs_own_token_logprobs_are_read(tmp_path):
    model = og.Model(write_export(tmp_path, "scorer"), threads=1)
    expected = log_softmax(reference_logits(PROMPT))[np.arange(4), PROMPT[1:]]
    scores = og.score(model, [PROMPT, PROMPT[:1]])
    np.testing.assert_allclose(scores[0], expected, atol=1e-4)
    assert scores[1].size == 0
    with pytest.raises(og.ModelError, match="only scores"):
        start(model, PROMPT)


@pytest.mark.parametrize("tuned", [False, True])
def test_extra_inputs_and_outputs_follow_their_rows(tmp_path, tuned):
    model = og.Model(write_export(tmp_path, "extra_tensors"), threads=1, tuned=tuned)
    generator = og.Generator(model, og.GeneratorParams(model))
    with pytest.raises(og.ModelError, match="needs the input 'bias'"):
        generator.append_tokens([PROMPT, PROMPT])
    bias = np.zeros((2, 1, VOCAB_SIZE), np.float32)
    bias[0, 0, 30], bias[1, 0, 40] = 100, 200
    for name, value, message in [
        ("bias", bias[0], r"float32\[\?, 1, 384\]"),
        ("input_ids", bias, "fed by"),
        ("x", bias, "no input"),
    ]:
        with pytest.raises(og.ArgumentError, match=message):
            generator.set_model_input(name, value)
    generator.set_model_input("bias", bias)
    generator.append_tokens([PROMPT, PROMPT])
    logits = reference_logits(PROMPT)
    np.testing.assert_allclose(generator.get_output("peak"), [logits[:, 30] + 100, logits[:, 40] + 200], atol=1e-3)
    for _ in range(2):
        generator.generate_next_token()
        assert generator.get_next_tokens().tolist() == [30, 40]


def test_a_combined_cache_is_named_by_a_genai_config(tmp_path):
    write_export(tmp_path, "combined_cache")
    names = {"inputs": {"past_names": "past_%d"}, "outputs": {"present_names": "present_%d"}}
    decoder = {"filename": "model.onnx", "num_hidden_layers": 2, "num_key_value_heads": 2, "head_size": 8} | names
    config = {"model": {"type": "gpt2", "vocab_size": VOCAB_SIZE, "context_length": 320, "decoder": decoder}}
    (tmp_path / "genai_config.json").write_text(json.dumps(config))
    assert greedy(og.Model(tmp_path, threads=1), PROMPT, 5) == reference_greedy(PROMPT, 5)
