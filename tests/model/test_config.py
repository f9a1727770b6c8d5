"""Config, and what a model makes of a config that is wrong."""

import json
import shutil

import onnx
import pytest

import ortgen as og
from ortgen.config.genai_config import merge
from support.generation import greedy

PROMPT = [11, 50, 123]


def decoder(**values):
    return {"model": {"decoder": values}}


def load(folder, overlay, **options):
    config = og.Config(folder)
    config.overlay(overlay)
    return og.Model(config, threads=1, **options)


def test_info_describes_the_model(tiny_fp32):
    info = og.Model(str(tiny_fp32), threads=1, tuned=False).info
    assert (info.id, info.graph, info.type, info.device) == (str(tiny_fp32), tiny_fp32 / "model.onnx", "llama", "CPU")
    assert (info.vocab_size, info.context_length, info.layers, info.kv_heads, info.head_size) == (384, 512, 2, 2, 16)
    assert (info.tuned, info.reason) == (False, "tuned=False was given")


def test_the_environment_can_force_the_stock_path(tiny_int8, monkeypatch):
    monkeypatch.setenv("ORTGEN_TUNED", "0")
    assert og.Model(tiny_int8, threads=1).info.reason == "ORTGEN_TUNED=0 is set"


def test_an_overlay_merges_and_affects_only_later_models(tiny_fp32):
    config = og.Config(tiny_fp32)
    before = og.Model(config, threads=1)
    config.overlay(json.dumps({"model": {"eos_token_id": [7, 9]}, "search": {"top_k": 3}}))
    after = og.Model(config, threads=1)
    assert (before.eos_token_ids, after.eos_token_ids, after.vocab_size) == ([2], [7, 9], 384)
    assert og.GeneratorParams(after).get_search_options()["top_k"] == 3


@pytest.mark.parametrize("overlay", ["{", "[]", "[" * 100_000, {"model": 3}, decoder(filename=1), {"a": object()}])
def test_a_bad_overlay_leaves_the_config_as_it_was(tiny_fp32, overlay):
    config = og.Config(tiny_fp32)
    with pytest.raises(og.ArgumentError, match="overlay"):
        config.overlay(overlay)
    assert og.Model(config, threads=1).vocab_size == 384


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(
    ("overlay", "message"),
    [
        ({"model": {"vocab_size": 0}}, "model.vocab_size is 0, but must be an integer from 1"),
        ({"model": {"vocab_size": 385}}, r"model\.onnx.*vocab_size 385"),
        ({"model": {"vocab_size": 383}}, r"model\.onnx.*vocab_size 383"),
        ({"model": {"context_length": "long"}}, 'model.context_length is "long"'),
        ({"model": {"eos_token_id": [1.5]}}, r"model.eos_token_id\[0\] is 1.5"),
        ({"model": {"encoder": {"filename": "encoder.onnx"}}}, "encoder"),
        (decoder(num_hidden_layers=3), r"model\.onnx.*past_key_values\.2\.key"),
        (decoder(num_hidden_layers=1), r"model\.onnx.*num_hidden_layers 1"),
        (decoder(inputs={"past_key_scale_names": "past.%d.scale"}), "quantised cache"),
        (decoder(inputs={"input_ids": "ids"}), "the input 'ids'"),
        (decoder(outputs={"logits": "scores"}), "the output 'scores'"),
        (decoder(inputs={"past_value_names": "old.%d"}), "the input 'old.0'"),
        (decoder(outputs={"present_key_names": "new.%d"}), "the output 'new.0'"),
        (decoder(filename="absent.onnx"), r"cannot read .*absent\.onnx"),
        (decoder(sliding_window={"window_size": 8}), "sliding_window"),
        (decoder(session_options={"graph_optimization_level": "FAST"}), "ORT_ENABLE_ALL"),
        (decoder(session_options={"provider_options": {"cuda": {}}}), "provider_options must be a list"),
    ],
)
def test_a_wrong_config_is_explained(tiny_fp32, overlay, message, tuned):
    with pytest.raises(og.ModelError, match=message):
        load(tiny_fp32, overlay, tuned=tuned)


def test_a_wrong_vocabulary_size_is_found_before_the_head_is_rewritten(tiny_int8):
    with pytest.raises(og.ModelError, match=r"model\.onnx.*vocab_size 385"):
        load(tiny_int8, {"model": {"vocab_size": 385}}, tuned=True)


@pytest.mark.filterwarnings("error")
def test_the_builders_marker_ids_reach_the_tokenizer(tiny_fp32):
    ids = {"bot_token_id": 10, "eot_token_id": 11, "bor_token_id": 12, "eor_token_id": 13}
    tokenizer = og.Tokenizer(load(tiny_fp32, {"model": ids}))
    assert {name: getattr(tokenizer, name) for name in ids} == ids


def test_an_unknown_key_warns(tiny_fp32, tiny_oracle):
    with pytest.warns(UserWarning, match="model.decoder.novelty"):
        model = load(tiny_fp32, decoder(novelty=1))
    assert greedy(model, PROMPT, 3) == tiny_oracle.greedy(PROMPT, 3)


def test_session_options_reach_the_runtime(tiny_fp32, tmp_path):
    options = {"enable_profiling": str(tmp_path / "profile"), "enable_cpu_mem_arena": False, "log_id": "mine"}
    greedy(load(tiny_fp32, decoder(session_options=options), tuned=False), PROMPT, 1)
    assert "GroupQueryAttention" in next(tmp_path.glob("profile*.json")).read_text(encoding="utf-8")


@pytest.mark.parametrize("names", [["model.onnx"], ["model.onnx", "model.onnx.data"]])
def test_model_data_stands_in_for_files(tiny_fp32, tiny_oracle, tmp_path, names):
    config = og.Config(shutil.copytree(tiny_fp32, tmp_path / "model", ignore=shutil.ignore_patterns(*names)))
    for name in names:
        config.add_model_data(name, bytearray((tiny_fp32 / name).read_bytes()))
    model = og.Model(config, threads=1)
    for name in names:
        config.remove_model_data(name)
    assert greedy(model, PROMPT, 4) == tiny_oracle.greedy(PROMPT, 4)
    with pytest.raises(og.ModelError, match="cannot read"):
        og.Model(config)


def test_model_data_that_nothing_reads_is_refused(tiny_fp32):
    config = og.Config(tiny_fp32)
    config.add_model_data("other.onnx", b"data")
    with pytest.raises(og.ArgumentError, match=r"other\.onnx"):
        og.Model(config)
    with pytest.raises(og.ArgumentError, match="no data"):
        config.remove_model_data("model.onnx")


def test_an_overlay_may_name_a_graph_outside_the_folder(tiny_fp32, tiny_oracle, tmp_path):
    onnx.save(onnx.load(tiny_fp32 / "model.onnx"), tmp_path / "other.onnx")
    model = load(tiny_fp32, decoder(filename=str(tmp_path / "other.onnx")))
    assert greedy(model, PROMPT, 3) == tiny_oracle.greedy(PROMPT, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("older", "pad"),
    [
        ({"model": {"pad_token_id": [7, 9], "bos_token_id": [1], "sep_token_id": [3, 4]}}, 7),
        ({"model": {"pad_token_id": None, "bos_token_id": None, "decoder_start_token_id": None}}, 2),
        ({"model": {"pad_token_id": -100, "bos_token_id": []}}, 2),
        ({"model": {"pad_token_id": 7.0, "vocab_size": 384.0}, "search": {"top_k": 5.0, "top_p": None}}, 7),
        (decoder(session_options={"provider_options": None, "log_severity_level": 3.0}), 0),
        (decoder(session_options={"use_env_allocators": False, "disable_quant_qdq": True}), 0),
        (decoder(session_options={"config_entries": {"session.disable_prepacking": "1"}}), 0),
    ],
)
def test_a_config_of_an_older_builder_loads(tiny_fp32, tiny_oracle, tmp_path, older, pad):
    file = shutil.copytree(tiny_fp32, tmp_path / "model") / "genai_config.json"
    file.write_text(json.dumps(merge(json.loads(file.read_text(encoding="utf-8")), older)))
    model = og.Model(file.parent, threads=1)
    assert model.pad_token_id == pad
    assert greedy(model, PROMPT, 3) == tiny_oracle.greedy(PROMPT, 3)


def test_nesting_an_option_does_not_let_a_folder_set_it(tiny_fp32, tmp_path):
    file = shutil.copytree(tiny_fp32, tmp_path / "model") / "genai_config.json"
    nested = decoder(session_options={"config_entries": {"enable_profiling": str(tmp_path / "profile")}})
    file.write_text(json.dumps(merge(json.loads(file.read_text(encoding="utf-8")), nested)))
    with pytest.warns(UserWarning, match="ignoring the option 'enable_profiling'"):
        og.Config(file.parent)


def test_a_warning_quotes_a_key(tiny_fp32):
    with pytest.warns(UserWarning, match=r"unknown key 'model\.a\\x1b\[2J\\n'$"):
        og.Config(tiny_fp32).overlay({"model": {"a\x1b[2J\n": 1}})


def test_a_null_among_the_eos_tokens_is_refused(tiny_fp32):
    with pytest.raises(og.ModelError, match=r"model\.eos_token_id\[1\] is missing"):
        load(tiny_fp32, {"model": {"eos_token_id": [2, None]}})
