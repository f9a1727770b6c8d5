"""A checkpoint's settings are applied, warned of or refused. tests/reference has the values that transformers gives."""

import json
import shutil

import pytest

import ortgen as og
from ortgen.convert import convert
from support.checkpoints import make_checkpoint
from support.generation import greedy

PROMPT = [11, 50, 123]
THETA = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}


@pytest.mark.parametrize(
    ("family", "made_with", "edit", "message"),
    [
        ("llama", {}, {"is_causal": False}, "is_causal"),
        ("gpt2", {}, {"is_causal": False}, "is_causal"),
        ("llama", {}, {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}, "per_layer_config"),
        ("llama", {"mlp_bias": True}, {"mlp_bias": False}, "gate_proj.bias, but mlp_bias is not set"),
        ("mistral", {"attention_bias": True}, {}, "q_proj.bias, but this model_type has none"),
        ("gpt2", {}, {"num_attention_heads": 2}, "n_head and num_attention_heads"),
        ("gemma3_text", {}, THETA, "full_attention"),
        ("llama", {}, THETA | {"rope_scaling": {"type": "linear", "factor": 2.0}}, "drop rope_theta"),
    ],
)
def test_what_transformers_would_compute_otherwise_is_refused(tmp_path, family, made_with, edit, message):
    file = make_checkpoint(tmp_path / "checkpoint", family, **made_with) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text(encoding="utf-8")) | edit))
    with pytest.raises(og.ModelError, match=message):
        convert(file.parent, tmp_path / "model", progress=False)


@pytest.fixture(params=["converted", "export"])
def model_with(request, tmp_path, tiny_checkpoint, tiny_fp32):
    """Makes the folder of a model that has this generation_config.json."""

    def make(**generation):
        folder = shutil.copytree(tiny_checkpoint, tmp_path / "source")
        (folder / "generation_config.json").write_text(json.dumps(generation))
        if request.param == "converted":
            convert(folder, tmp_path / "model", precision="fp32", progress=False)
            return tmp_path / "model"
        (folder / "model.safetensors").unlink()
        for file in tiny_fp32.glob("model.onnx*"):
            shutil.copy(file, folder)
        return folder

    return make


@pytest.mark.parametrize(
    "setting",
    [{"typical_p": 0.9}, {"forced_eos_token_id": 0}, {"max_length": 30}, {"bad_words_ids": [3]}, {"min_p": "low"}],
)
def test_a_setting_that_is_not_applied_warns_at_each_load(model_with, setting):
    folder = model_with(**setting)
    for _ in range(2):
        with pytest.warns(UserWarning, match=f"generation_config.json: ignoring {next(iter(setting))}"):
            og.Model(folder, threads=1)


@pytest.mark.filterwarnings("error")
def test_search_options_become_defaults_and_neutral_values_are_quiet(model_with):
    options = {"min_p": 0.25, "min_new_tokens": 2, "max_new_tokens": 9, "min_length": 4}
    folder = model_with(**options, typical_p=1.0, suppress_tokens=[], max_length=20, use_cache=False)
    assert og.GeneratorParams(og.Model(folder, threads=1)).get_search_options().items() >= options.items()


def test_an_overlay_lifts_a_ban(model_with, tiny_oracle):
    expected = tiny_oracle.greedy(PROMPT, 1)
    config = og.Config(model_with(suppress_tokens=[expected[-1], 10**6]))
    assert greedy(og.Model(config, threads=1), PROMPT, 1) != expected
    config.overlay({"search": {"suppress_tokens": None}})
    assert greedy(og.Model(config, threads=1), PROMPT, 1) == expected


def test_another_builders_folder_has_only_its_genai_config(tiny_fp32, tiny_oracle, tmp_path):
    expected = tiny_oracle.greedy(PROMPT, 1)
    folder = shutil.copytree(tiny_fp32, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": expected[-1:]}))
    assert greedy(og.Model(folder, threads=1), PROMPT, 1) == expected


def test_the_models_stop_strings_end_a_reply(model_with):
    folder = model_with(stop_strings="aa")
    letter = og.Tokenizer(folder).to_token_id("a")
    options, pipeline = {"logit_bias": {letter: 100}, "max_new_tokens": 5}, og.Pipeline(folder, threads=1)
    completion = pipeline.complete("Hello", stop="never", **options)
    assert (completion.text, completion.finish_reason, completion.tokens_out) == ("", "stop", 2)
    assert pipeline.complete("Hello", regex="aaa", **options).text == "aaa"

    model = og.Model(folder, threads=1)
    engine = og.Engine(model)
    request = engine.create_request()
    turn = og.TurnOptions(request)
    turn.set_search_options(**options)
    request.begin_turn(PROMPT, turn)
    reasons = []
    while engine.has_pending_requests():
        reasons += [event.finish_reason for event in engine.run(engine.create_event_buffer(8))]
    assert reasons == [og.FinishReason.NONE, og.FinishReason.STOP_STRING]
    with pytest.warns(UserWarning, match="stop_strings"):
        og.Generator(model, og.GeneratorParams(model))
