"""A config or a tokenizer that promises more than the graph's tables have."""

import json
import shutil

import pytest

import ortgen as og
from ortgen.convert import convert
from support import checkpoints, encoders, exports, whisper
from support.encoders import make_encoder, update_json, write_json
from support.generation import NO_EOS, continuation, greedy, random_tokens, run, start


def promise_more(folder):
    config = json.loads((folder / "genai_config.json").read_text())
    config["model"]["context_length"] = config["search"]["max_length"] = 4096
    write_json(folder / "genai_config.json", config)
    return folder


def check_limit(model, positions, config):
    """The last position works, and the one after it is refused."""
    generator = start(model, random_tokens(positions))
    with pytest.raises(og.ModelError, match=rf"{positions + 1} tokens: model.onnx has only {positions} .* {config} of"):
        generator.append_tokens([5])
        generator.get_logits()


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize(("family", "precision"), [("llama", "fp32"), ("gpt2", "fp32"), ("gpt2", "int8")])
def test_a_converted_model_serves_what_fits_and_names_the_config_beyond(tmp_path, family, precision, tuned):
    folder = tmp_path / "модель"
    convert(checkpoints.make_checkpoint(tmp_path / "source", family), folder, precision=precision, progress=False)
    expected = greedy(og.Model(folder, threads=1, tuned=tuned), [11, 50], 3)
    model = og.Model(promise_more(folder), threads=1, tuned=tuned)
    check_limit(model, checkpoints.CONTEXT_LENGTH, "genai_config.json")
    assert greedy(model, [11, 50], 3) == expected


@pytest.mark.parametrize("tuned", [False, True])
def test_longrope_has_the_positions_of_its_longer_table(tmp_path, tuned):
    source = checkpoints.make_checkpoint(tmp_path / "source", "phi3", **checkpoints.LONGROPE)
    convert(source, tmp_path / "model", precision="fp32", progress=False)
    model = og.Model(promise_more(tmp_path / "model"), threads=1, tuned=tuned)
    check_limit(model, checkpoints.CONTEXT_LENGTH, "genai_config.json")


@pytest.fixture
def overpromising(tiny_fp32):
    config = og.Config(tiny_fp32)
    config.overlay({"model": {"context_length": 4096}, "search": {"max_length": 4096}})
    return og.Model(config, threads=1)


def test_guesses_stop_at_the_last_position(overpromising):
    lookup = {"ngram_size": 2, "min_adaptive_k": 8, "max_draft_tokens": 8}
    generator = start(overpromising, [5] * (checkpoints.CONTEXT_LENGTH - 4), speculation=lookup, logit_bias={5: 50})
    assert run(generator, 5) == [5] * 5
    assert generator.get_speculative_stats()["draft_tokens_accepted"] > 0


def test_a_draft_model_that_runs_out_of_positions_stops_guessing(overpromising, tmp_path):
    source = checkpoints.make_checkpoint(tmp_path / "source", "llama", max_position_embeddings=2048)
    convert(source, tmp_path / "model", precision="fp32", progress=False)
    target, prompt = og.Model(tmp_path / "model", threads=1), random_tokens(checkpoints.CONTEXT_LENGTH + 1)
    drafted = continuation(target, prompt, 20, speculation={"draft_model": overpromising}, **NO_EOS)
    assert drafted == continuation(target, prompt, 20, **NO_EOS)


def test_a_pipeline_names_the_config_and_carries_on(tiny_fp32, tmp_path):
    pipeline = og.Pipeline(promise_more(shutil.copytree(tiny_fp32, tmp_path / "model")), threads=1)
    with pytest.raises(og.OrtException, match=r"genai_config.json of .*, or its overlay") as raised:
        pipeline.complete("x y z " * 400)
    assert isinstance(raised.value, og.ModelError)  # As a Generator raises it.
    assert pipeline.complete("x", max_new_tokens=2, min_new_tokens=2).tokens_out == 2


def test_an_export_without_a_config_says_so(tmp_path):
    (exports.write_export(tmp_path, "with_past") / "config.json").unlink()
    with pytest.raises(og.ModelError, match=rf"only {exports.CONTEXT_LENGTH} positions.* has no config.json"):
        start(og.Model(tmp_path, threads=1), random_tokens(exports.CONTEXT_LENGTH + 1)).get_logits()


@pytest.mark.parametrize("variant", ["with_past", "merged", "no_cache", "no_positions"])
def test_an_export_names_its_config(tmp_path, variant):
    update_json(exports.write_export(tmp_path, variant) / "config.json", n_positions=4096)
    check_limit(og.Model(tmp_path, threads=1), exports.CONTEXT_LENGTH, "config.json")


def test_whisper_names_its_config(tmp_path):
    convert(whisper.make_whisper(tmp_path / "source"), tmp_path / "model", precision="fp32", progress=False)
    transcriber = og.Transcriber(promise_more(tmp_path / "model"), threads=1)
    with pytest.raises(og.ModelError, match=rf"has only {whisper.CONTEXT_LENGTH} positions.* genai_config.json of"):
        transcriber.transcribe(whisper.tone(440, 0.1), language="en")


def test_an_encoder_names_the_files_that_may_not_fit_its_graph(tmp_path):
    update_json(make_encoder(tmp_path) / "config.json", max_position_embeddings=4096)
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text(encoding="utf-8"))
    tokenizer["model"]["vocab"]["foreign"] = len(encoders.VOCABULARY)
    write_json(tmp_path / "tokenizer.json", tokenizer)
    encoder = og.Encoder(tmp_path, threads=1)
    with pytest.raises(og.OrtException, match=rf"model.onnx .* ids up to {len(encoders.VOCABULARY)}: tokenizer.json"):
        encoder.embed("foreign")
    with pytest.raises(og.OrtException, match=r"model.onnx cannot read 502 tokens.* in config.json too large"):
        encoder.embed("w1 " * 500)
    assert encoder.embed("w1") == pytest.approx(encoders.embeddings(["w1"]), abs=1e-5)
