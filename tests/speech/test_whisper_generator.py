"""Whisper through Model and Generator, against plain NumPy."""

import json
import shutil

import numpy as np
import pytest

import ortgen as og
from ortgen.convert import convert
from support.hooks import cache_bytes
from support.oracle import log_softmax
from support.whisper import (
    END,
    LENGTH,
    PROMPT,
    PROMPT_TEXT,
    logged_inputs,
    make_whisper,
    random_features,
    start,
    tone,
    write_audio,
)


@pytest.fixture(scope="module", params=["builder", "stock", "early", "split", "merged"])
def layout(request, whisper_layouts):
    folder, reference = whisper_layouts["builder" if request.param == "stock" else request.param]
    return og.Model(folder, threads=1, tuned=request.param != "stock"), reference


@pytest.fixture(scope="module")
def model(whisper_fp32):
    return og.Model(whisper_fp32, threads=1)


def finish(generator):
    while not generator.is_done():
        generator.generate_next_token()
    return generator


def test_every_step_has_the_oracles_logits(layout):
    model, reference = layout
    generator = start(model)
    tokens = np.random.default_rng(0).integers(0, 256, 8).tolist()
    expected = reference.oracle.logits(reference.encoded[0], PROMPT + tokens)
    assert np.abs(expected - reference.oracle.logits(reference.encoded[1], PROMPT + tokens)).max() > 0.1
    np.testing.assert_allclose(generator.get_output("logits")[0], expected[:4], atol=2e-4)
    for end, piece in ((5, tokens[:1]), (8, tokens[1:4]), (12, tokens[4:])):
        generator.append_tokens(piece)
        np.testing.assert_allclose(generator.get_logits()[0, 0], expected[end - 1], atol=2e-4)
    generator.rewind_to(6)
    np.testing.assert_allclose(generator.get_logits()[0, 0], expected[5], atol=2e-4)


def test_a_ragged_batch_gives_each_clip_its_own_tokens(layout):
    model, reference = layout
    prompts = [PROMPT, PROMPT[:2]]
    generator = finish(start(model, (0, 1), prompts))
    for row, prompt in enumerate(prompts):
        expected = reference.oracle.greedy(reference.encoded[row], prompt, LENGTH - 4 + len(prompt))
        assert generator.get_sequence(row)[4:].tolist() == expected[len(prompt) :]


def test_the_early_api(layout):
    model, reference = layout
    params = og.GeneratorParams(model)
    params.set_search_options(max_length=LENGTH)
    params.whisper_input_features = random_features(1)[None].astype(np.float64)
    params.whisper_decoder_input_ids = np.array([PROMPT], np.int32)
    generator = og.Generator(model, params)
    while not generator.is_done():
        generator.compute_logits()
        generator.generate_next_token()
    expected = reference.oracle.greedy(reference.encoded[1], PROMPT, LENGTH)
    assert generator.get_sequence(0).tolist() == expected
    assert model.generate(params) == [expected]


def test_beams_find_what_a_plain_beam_search_does(layout):
    model, reference = layout
    generator = finish(start(model, (0, 1), num_beams=3, num_return_sequences=3, logit_bias={END: -1e9}))
    for entry, encoded in enumerate(reference.encoded):
        beams = [(0.0, PROMPT)]
        for _ in range(LENGTH - len(PROMPT)):
            rows = [(score + log_softmax(reference.oracle.logits(encoded, beam)[-1]), beam) for score, beam in beams]
            longer = [(row[t], [*beam, int(t)]) for row, beam in rows for t in np.argsort(-row)[:4] if t != END]
            beams = sorted(longer, reverse=True)[:3]
        assert [generator.get_sequence(3 * entry + rank).tolist() for rank in range(3)] == [beam for _, beam in beams]
    del generator
    assert cache_bytes(model) == 0


def test_a_clip_is_encoded_once_for_all_its_beams(layout):
    log = logged_inputs(lambda: finish(start(layout[0], num_beams=3)))
    assert sum(log.count(name) for name in ("audio_features", "encoder_input_ids", "input_features")) == 1


def test_the_self_attention_cache_can_be_read(model):
    generator = start(model, (0, 1))
    keys = generator.get_output("present_key_self_1")
    generator.generate_next_token()
    generator.get_logits()
    assert keys.shape == (2, 2, 4, 16)
    assert not np.allclose(keys[0], keys[1])
    np.testing.assert_array_equal(generator.get_input("past_key_self_1"), keys)


@pytest.mark.parametrize(
    ("precision", "tuned", "error"), [("int8", True, 0.04), ("int8", False, 0.04), ("fp16", True, 0.01)]
)
def test_smaller_precisions_stay_close(whisper, precision, tuned, error):
    model = og.Model(whisper.checkpoint, precision=precision, threads=1, tuned=tuned)
    if og._core.instruction_sets() != ["portable"]:
        assert model.info.reason.startswith("every layer runs") == tuned
    expected = whisper.oracle.logits(whisper.encoded[0], PROMPT)
    assert np.linalg.norm(start(model).get_output("logits")[0] - expected) < error * np.linalg.norm(expected)


def test_the_processor_takes_files_and_bytes(model, whisper, tmp_path):
    paths = [write_audio(tmp_path / f"{hertz}.wav", tone(hertz, 1)) for hertz in (300, 2000)]
    processor = model.create_multimodal_processor()
    inputs = processor([PROMPT_TEXT] * 2, audios=og.Audios.open(*paths))
    again = processor(PROMPT_TEXT, audios=og.Audios.open_bytes(*(path.read_bytes() for path in paths)))
    assert isinstance(inputs, og.NamedTensors)
    assert inputs["audio_features"].shape() == [2, 80, 3000]
    assert inputs["input_ids"].tolist() == again["input_ids"].tolist() == [PROMPT] * 2
    np.testing.assert_array_equal(inputs["audio_features"], again["audio_features"])

    params = og.GeneratorParams(model)
    params.set_search_options(batch_size=2, max_length=LENGTH)
    generator = og.Generator(model, params)
    generator.set_inputs(inputs)
    encoded = whisper.oracle.encode(inputs["audio_features"].as_numpy()[1])
    assert finish(generator).get_sequence(1).tolist() == whisper.oracle.greedy(encoded, PROMPT, LENGTH)
    assert processor.decode([*PROMPT, *og.Tokenizer(model).encode("hi"), END]) == "hi"
    with pytest.raises(og.ArgumentError, match="one prompt; got 2 and 1"):
        processor([PROMPT_TEXT], audios=og.Audios.open(*paths))
    with pytest.warns(UserWarning, match="first 30 seconds"):
        og.Audios.open(write_audio(tmp_path / "long.wav", tone(300, 31)))


def test_the_number_of_mel_bands_is_the_models(tmp_path):
    model = og.Model(make_whisper(tmp_path / "v3", mels=128), threads=1)
    audios = og.Audios.open(write_audio(tmp_path / "a.wav", tone(440, 0.1)))
    inputs = model.create_multimodal_processor()(PROMPT_TEXT, audios=audios)
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.set_inputs(inputs)
    assert inputs["audio_features"].shape == (1, 128, 3000)
    assert np.isfinite(generator.get_logits()).all()


def test_bad_inputs_leave_the_generator_usable(model):
    generator = og.Generator(model, og.GeneratorParams(model))
    features = random_features(0)[None]
    with pytest.raises(og.ArgumentError, match="needs audio"):
        generator.append_tokens(PROMPT)
    for inputs, message in [
        ({"audio_features": features[..., :100]}, r"\[batch, 80, 3000\]; got float32 \[1, 80, 100\]"),
        ({"audio_features": features * np.nan}, "NaN"),
        ({"audio_features": features, "input_ids": [PROMPT] * 2}, "one prompt; got 1 and 2"),
        ({"pixel_values": features}, "pixel_values"),
    ]:
        with pytest.raises(og.ArgumentError, match=message):
            generator.set_inputs(inputs)
    generator.set_inputs({"audio_features": features, "input_ids": PROMPT})
    with pytest.raises(og.ArgumentError, match="takes its audio once"):
        generator.set_inputs({"audio_features": features, "input_ids": PROMPT})
    np.testing.assert_array_equal(generator.get_logits(), start(model).get_logits())
    generator.rewind_to(0)
    generator.set_inputs({"audio_features": random_features(1)[None], "input_ids": PROMPT})
    np.testing.assert_array_equal(generator.get_logits(), start(model, (1,)).get_logits())


def test_a_text_model_takes_no_audio(tiny_fp32):
    model = og.Model(tiny_fp32, threads=1)
    params = og.GeneratorParams(model)
    for call in (
        model.create_multimodal_processor,
        lambda: og.Transcriber(tiny_fp32),
        lambda: og.Generator(model, params).set_inputs({}),
        lambda: setattr(params, "whisper_input_features", random_features(0)[None]),
    ):
        with pytest.raises(og.ArgumentError, match="takes no audio"):
            call()


def test_graphs_can_come_from_memory(whisper_fp32, model, tmp_path):
    folder = shutil.copytree(whisper_fp32, tmp_path / "model")
    config = og.Config(folder)
    for path in folder.glob("*.onnx*"):
        config.add_model_data(path.name, path.read_bytes())
        path.unlink()
    np.testing.assert_allclose(start(og.Model(config, threads=1)).get_logits(), start(model).get_logits(), atol=1e-5)


@pytest.mark.parametrize(
    ("overlay", "message"),
    [
        ({"encoder": None}, "neither model.encoder"),
        ({"encoder": {"filename": "gone.onnx"}}, "cannot read .*gone.onnx"),
        ({"encoder": {"filename": "../encoder.onnx"}}, "outside the model's folder"),
        ({"encoder": {"filename": "decoder.onnx"}}, "no graph takes the audio features"),
        ({"decoder": {"num_hidden_layers": 3}}, "3 layers, but the graph has no output"),
        ({"decoder": {"head_size": 5}}, "the config has head_size 5, but the graph's is"),
        ({"decoder": {"num_key_value_heads": 7}}, "the config has num_key_value_heads 7, but the graph's is"),
        ({"vocab_size": 9000}, r"vocab_size 9000, but .*decoder\.onnx gives"),
        ({"decoder": {"num_hidden_layers": 1}}, "needs the input 'past_key_self_1'"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(whisper_fp32, overlay, message):
    config = og.Config(whisper_fp32)
    config.overlay({"model": overlay})
    with pytest.raises(og.ModelError, match=message):
        og.Model(config, threads=1)


def test_an_optimum_export_needs_its_encoder(whisper_layouts, tmp_path):
    folder = shutil.copytree(whisper_layouts["merged"][0], tmp_path / "model")
    (folder / "encoder_model.onnx").unlink()
    with pytest.raises(og.ModelError, match=r"has no encoder_model\.onnx"):
        og.Model(folder)


@pytest.mark.parametrize(
    ("change", "precision", "message"),
    [
        ({}, "int4", "not int4"),
        ({"decoder_ffn_dim": 96}, "int8", r"implies the shape \[96, 32\]"),
        ({"encoder_layers": 2}, "fp32", "no tensor ending in encoder.layers.1"),
        ({"activation_function": "relu"}, "fp32", "activation_function must be 'gelu'"),
    ],
)
def test_the_converter_refuses_what_it_would_get_wrong(whisper, tmp_path, change, precision, message):
    source = shutil.copytree(whisper.checkpoint, tmp_path / "source")
    (source / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | change))
    with pytest.raises(og.ArgumentError, match=message):
        convert(source, tmp_path / "target", precision=precision, progress=False)
    assert not (tmp_path / "target").exists()
