"""A damaged graph is refused with one of our exceptions, or tuned without changing what it computes."""

import os
import shutil
from functools import partial
from unittest.mock import patch

import numpy as np
import onnx
import pytest

import ortgen as og
from ortgen.convert import convert
from ortgen.tasks.encoding.encoder import runner_of
from support import bert, encoders, exports, vision, whisper
from support.checkpoints import LONGROPE, make_checkpoint
from support.experts import CLAMPED, Mixture, with_experts
from support.formats import text_to_text_export
from support.fuzzing import check_cases
from support.generation import start
from support.graph_mutations import mutate_graph, vary_graph
from support.hybrids import make_hybrid
from support.text_to_text import make_text_to_text


def converted(folder, family, precision, **overrides):
    source = folder.with_name("checkpoint")
    whisper.make_whisper(source) if family == "whisper" else make_checkpoint(source, family, **overrides)
    convert(source, folder, precision=precision, fast=True, progress=False)


def experts(folder, mixture):
    converted(dense := folder.with_name("dense"), "llama", "fp32", num_hidden_layers=1)
    with_experts(dense, folder, mixture)


def hybrid(folder, family):
    make_hybrid(folder.parent, family, "fp32").rename(folder)


def text_to_text(folder, name):
    convert(make_text_to_text(folder.with_name("checkpoint"), name), folder, precision="fp32", progress=False)


def converted_bert(folder):
    convert(bert.make_bert(folder.with_name("checkpoint")), folder, precision="fp32", progress=False)


def optimum_bert(folder):
    encoders.make_encoder(folder)
    shutil.copy(exports.FIXTURES.with_name("optimum_encoders") / "bert.onnx", folder / "model.onnx")


def optimum_whisper(folder, dropped):
    shutil.copytree(exports.FIXTURES.with_name("optimum_whisper"), folder, ignore=shutil.ignore_patterns(*dropped))
    whisper.write_whisper_tokenizer(folder)


def text_logits(model):
    generator = start(model, [5, 6, 7, 8])
    generator.append_tokens([9])
    return generator.get_logits()


def reply_logits(model):
    generator = start(model, [5, 6, 7, 2], num_beams=1)
    generator.append_tokens([9])
    return generator.get_logits()


def speech_logits(model):
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.set_inputs({"audio_features": whisper.random_features(0)[None], "input_ids": [whisper.PROMPT]})
    generator.append_tokens([9])
    return generator.get_logits()


def vision_model(folder, family):
    convert(
        vision.make_vision_checkpoint(folder.with_name("checkpoint"), family), folder, precision="fp32", progress=False
    )


def image_logits(model):
    generator, images = (
        og.Generator(model, og.GeneratorParams(model)),
        og.Images.open_bytes(vision.encoded(vision.picture())),
    )
    generator.set_inputs(model.create_multimodal_processor()(f"Hi {vision.MARKERS[model.type]}!", images=images))
    generator.append_tokens([9])
    return generator.get_logits()


def compare_paths(folder, logits_of, tolerance):
    model = og.Model(folder, threads=1)
    tuned = logits_of(model)
    if model.info.tuned and np.isfinite(stock := logits_of(og.Model(folder, threads=1, tuned=False))).all():
        np.testing.assert_allclose(tuned, stock, atol=tolerance * max(1, np.abs(stock).max()))
    return model.info.tuned


def embed(folder):
    encoder = og.Encoder(folder, threads=1)
    vectors = encoder.embed(["w1 w2 w3", "w4"])
    assert vectors.shape == (2, encoder.dimensions)
    return vectors, runner_of(encoder).model.is_tuned


def compare_encoders(folder):
    found, is_tuned = embed(folder)
    with patch.dict(os.environ, ORTGEN_TUNED="0"):
        if is_tuned and np.isfinite(stock := embed(folder)[0]).all():
            np.testing.assert_allclose(found, stock, atol=1e-2)
    return is_tuned


TEXT, QUANTISED_TEXT = (partial(compare_paths, logits_of=text_logits, tolerance=far) for far in (1e-2, 0.1))
SPEECH = partial(compare_paths, logits_of=speech_logits, tolerance=0.1)
IMAGES = partial(compare_paths, logits_of=image_logits, tolerance=1e-2)
REPLY = partial(compare_paths, logits_of=reply_logits, tolerance=1e-2)
# How to write the folder, how to use it, and how many cases to try.
SUBJECTS = {
    "llama-int4": (partial(converted, family="llama", precision="int4"), QUANTISED_TEXT, 40),
    "qwen3-int8": (partial(converted, family="qwen3", precision="int8"), QUANTISED_TEXT, 40),
    "gemma2": (partial(converted, family="gemma2", precision="fp32"), TEXT, 40),
    "gpt2": (partial(converted, family="gpt2", precision="fp32"), TEXT, 40),
    "longrope": (partial(converted, family="phi3", precision="fp32", **LONGROPE), TEXT, 40),
    "experts": (partial(experts, mixture=Mixture(sigmoid=True, shared=True)), TEXT, 10),
    "experts-int4": (partial(experts, mixture=Mixture(4, biases=True, zero_points=True)), QUANTISED_TEXT, 10),
    "experts-clamped": (partial(experts, mixture=Mixture(biases=True, attributes=CLAMPED)), TEXT, 10),
    "lfm2": (partial(hybrid, family="lfm2"), TEXT, 10),
    "qwen3_5": (partial(hybrid, family="qwen3_5"), TEXT, 10),
    "t5": (partial(text_to_text, name="t5"), REPLY, 10),
    "bart": (partial(text_to_text, name="bart"), REPLY, 10),
    "flan-merged": (partial(text_to_text_export, name="flan", decoders=["decoder_model_merged"]), REPLY, 4),
    "optimum-with-past": (partial(exports.write_export, variant="with_past"), TEXT, 10),
    "optimum-merged": (partial(exports.write_export, variant="merged"), TEXT, 10),
    "optimum-no-cache": (partial(exports.write_export, variant="no_cache"), TEXT, 10),
    "whisper-int8": (partial(converted, family="whisper", precision="int8"), SPEECH, 20),
    "whisper-split": (partial(optimum_whisper, dropped=["*merged*"]), SPEECH, 10),
    "whisper-merged": (partial(optimum_whisper, dropped=["decoder_model.onnx", "*with_past*"]), SPEECH, 10),
    "gemma3-images": (partial(vision_model, family="gemma3"), IMAGES, 30),
    "qwen3-images": (partial(vision_model, family="qwen3_vl"), IMAGES, 30),
    "encoder": (encoders.make_encoder, compare_encoders, 40),
    "bert": (converted_bert, compare_encoders, 10),
    "optimum-bert": (optimum_bert, compare_encoders, 10),
}
UNTUNED = ("encoder",)


def check_mutant(folder, use, mutate, rng):
    path = rng.choice(graphs) if len(graphs := sorted(folder.glob("*.onnx"))) > 1 else graphs[0]
    original = path.read_bytes()
    model = onnx.load_from_string(original)
    mutate(model.graph, rng)
    path.write_bytes(model.SerializeToString())
    try:
        use(folder)
    except (og.ArgumentError, og.OrtException, MemoryError):
        return False
    finally:
        path.write_bytes(original)
    return True


@pytest.mark.parametrize("subject", SUBJECTS)
def test_mutated_graphs(subject, tmp_path):
    write, use, count = SUBJECTS[subject]
    write(folder := tmp_path / "model")
    assert use(folder) or subject in UNTUNED
    # Under a tenth of the damaged graphs load, so it is mostly the valid ones that compare the two paths.
    check_cases(partial(check_mutant, folder, use, mutate_graph), count, must_work=0.02 if count > 10 else 0)
    check_cases(partial(check_mutant, folder, use, vary_graph), count // 2, must_work=1)
