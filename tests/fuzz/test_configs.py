"""A damaged config or overlay either works or raises one of our exceptions."""

import contextlib
import json
import shutil

import pytest

import ortgen as og
from ortgen.convert import convert
from support import vision, whisper
from support.formats import FORMATS
from support.fuzzing import check_cases, mutate_json
from support.hybrids import make_hybrid
from support.text_to_text import make_text_to_text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MUST_WORK = 0.1  # About a quarter of the mutants do.
EXTRA_SEARCH = {"do_sample": True, "top_k": 5, "top_p": 0.9, "temperature": 0.7, "repetition_penalty": 1.1}
EXTRA_SEARCH |= {"num_beams": 1, "batch_size": 1, "no_repeat_ngram_size": 2, "chunk_size": 2, "random_seed": 1}


def full_config(folder):
    """The folder's config, with optional parts filled in so that they are mutated too."""
    config = json.loads((folder / "genai_config.json").read_text())
    config["search"] |= EXTRA_SEARCH
    config["engine"] = {"dynamic_batching": {"block_size": 16, "num_blocks": 64, "max_batch_size": 4}}
    config["model"]["decoder"]["run_options"] = {}
    config["model"]["decoder"]["session_options"] |= {
        "enable_mem_pattern": True,
        "graph_optimization_level": "ORT_ENABLE_ALL",
    }
    return config


def use(config, tuned):
    model = og.Model(config, threads=1, tuned=tuned)
    assert model.info.vocab_size > 0
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.append_tokens(og.Tokenizer(model).encode("Hello there"))
    generator.generate_next_token()
    engine = og.Engine(model)
    engine.create_request().begin_turn([5, 6, 7])
    engine.run(engine.create_event_buffer(4))


@pytest.mark.parametrize("tuned", [True, False])
def test_the_unmutated_config_works(tiny_int4, tuned):
    config = og.Config(tiny_int4)
    config.overlay(full_config(tiny_int4))
    use(config, tuned)


def test_config_files(tiny_int4, tmp_path):
    folder, base = shutil.copytree(tiny_int4, tmp_path / "model"), full_config(tiny_int4)

    def check(rng):
        (folder / "genai_config.json").write_text(json.dumps(mutate_json(base, rng)))
        with contextlib.suppress(og.ArgumentError, og.OrtException):
            use(og.Config(folder), tuned=rng.random() < 0.5)
            return True

    check_cases(check, 100, must_work=MUST_WORK)


def test_overlays(tiny_int4):
    base = full_config(tiny_int4)

    def check(rng):
        config = og.Config(tiny_int4)
        with contextlib.suppress(og.ArgumentError, og.OrtException):
            config.overlay(mutate_json(base, rng))
            use(config, tuned=rng.random() < 0.5)
            return True

    check_cases(check, 50, must_work=MUST_WORK)


def converted(make, folder, *arguments):
    make(checkpoint := folder / "checkpoint", *arguments)
    convert(checkpoint, folder / "model", precision="int8", progress=False)
    return folder / "model"


def listen(folder):
    model = og.Model(folder, threads=1)
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.set_inputs({"audio_features": whisper.random_features(0)[None], "input_ids": [whisper.PROMPT]})
    generator.generate_next_token()


# The models whose configs have sections of their own: how to write each in a folder, and how to run it.
OTHER_KINDS = {
    "whisper": (lambda folder: converted(whisper.make_whisper, folder), listen),
    "t5": (lambda folder: converted(make_text_to_text, folder, "t5"), FORMATS["t5"][1]),
    "images": (lambda folder: vision.make_vision_model(folder, "gemma3"), FORMATS["gemma3"][1]),
    "recurrent": (lambda folder: make_hybrid(folder, "qwen3_5", "fp32"), lambda folder: use(og.Config(folder), True)),
}


@pytest.mark.parametrize("kind", OTHER_KINDS)
def test_config_files_of_other_kinds(kind, tmp_path):
    make, run = OTHER_KINDS[kind]
    run(folder := make(tmp_path))
    base = json.loads((folder / "genai_config.json").read_text())

    def check(rng):
        (folder / "genai_config.json").write_text(json.dumps(mutate_json(base, rng)))
        with contextlib.suppress(og.ArgumentError, og.OrtException):
            run(folder)
            return True

    check_cases(check, 25, must_work=0.05 if kind == "t5" else MUST_WORK)  # Little of that config is optional.
