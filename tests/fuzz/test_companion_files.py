"""A model folder with a mutated JSON file either runs or raises an error of ours that names the file."""

import json
import re
import shutil

import pytest

import ortgen as og
from ortgen.convert import check_architecture
from support.checkpoints import FAMILY_CONFIGS, LONGROPE
from support.encoders import update_json
from support.families import CONFIGS
from support.folders import KINDS, files_read
from support.formats import FORMATS
from support.fuzzing import check_cases, mutate_json

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Where the mutated file is sound in itself, and the error tells what it leads to.
CONSEQUENCES = "no chat template|tokenizer.json is missing|is not Whisper's|the config (has|implies)|needs the input"
CONSEQUENCES += "|outside the vocabulary|must hold only linear|the (image )?processor|in the search section"


def without_bulk(document):
    """A tokenizer with markers for its long lists, which would take nearly every mutation, and what held them."""
    model = document.get("model") if isinstance(document, dict) else None
    if not isinstance(model, dict) or "vocab" not in model:
        return document, {}
    return document | {"model": model | {"vocab": "vocab", "merges": "merges"}}, model


@pytest.mark.parametrize("kind", KINDS | FORMATS)
def test_mutated_json(kind, tmp_path, monkeypatch, recwarn):
    make, run = (KINDS | FORMATS)[kind]
    folder = make(tmp_path / "model")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # test_configs.py has genai_config.json.
    files = [path for path in files_read(folder) if path.suffix == ".json" and path.name != "genai_config.json"]
    if kind in FORMATS:  # Their tokenizers are read as the others' are.
        files = [path for path in files if path.name != "tokenizer.json"]

    def check(rng):
        path = rng.choice(files)
        original = path.read_text(encoding="utf-8")
        document, bulk = without_bulk(json.loads(original))
        text = json.dumps(mutate_json(document, rng))
        for key in ("vocab", "merges") if bulk else ():
            text = text.replace(f'"{key}": "{key}"', f'"{key}": {json.dumps(bulk.get(key))}')
        path.write_text(text, encoding="utf-8")
        recwarn.clear()
        try:
            run(folder)
            return True
        except (og.ArgumentError, og.OrtException) as error:
            # A processor that cannot be used leaves a text model, and a warning that says why.
            said = [str(warning.message) for warning in recwarn] if "takes no images" in str(error) else [str(error)]
            assert any(path.name in words or re.search(CONSEQUENCES, words) for words in said), f"{said}: {text:.600}"
        finally:
            path.write_text(original, encoding="utf-8")
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)

    check_cases(check, 8, must_work=0.25 if kind in KINDS else 0.1)  # From 0.4 to 0.8 of the first do, by kind.


def test_mutated_architectures(tmp_path):
    llama3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    yarn = {"type": "yarn", "factor": 2.0, "mscale": 1.0, "mscale_all_dim": 0.5, "beta_slow": 1, "truncate": False}
    layers = {"layer_types": ["sliding_attention", "full_attention"], "no_rope_layers": [1, 0], "sliding_window": 8}
    extras = [{}, LONGROPE, {"rope_parameters": llama3}, {"rope_scaling": yarn}, layers]

    def check(rng):
        family = rng.choice(sorted(FAMILY_CONFIGS))
        config = {"model_type": family, "vocab_size": 384} | FAMILY_CONFIGS[family] | rng.choice(extras)
        config = rng.choice([config, CONFIGS[rng.choice(sorted(CONFIGS))]])
        (tmp_path / "config.json").write_text(json.dumps(mutate_json(config, rng)))
        try:
            check_architecture(tmp_path)
            return True
        except og.ModelError as error:
            assert "config.json" in str(error)

    check_cases(check, 100, must_work=0.1)  # About a quarter do.


@pytest.mark.parametrize(
    ("kind", "name", "changes"),
    [
        ("classifier", "tokenizer_config.json", {"pad_token": "\ud800"}),
        ("classifier", "tokenizer_config.json", {"model_max_length": 1}),
        ("classifier", "tokenizer_config.json", {"chat_template": [{"name": "default", "template": 1}]}),
        ("classifier", "tokenizer.json", {"normalizer": {"type": "Precompiled", "precompiled_charsmap": None}}),
        ("old export", "vocab.json", {"a": -1}),
        ("export", "config.json", {"model_type": ["gpt2"]}),
    ],
)
def test_findings(kind, name, changes, tmp_path):
    make, run = KINDS[kind]
    update_json(make(tmp_path) / name, **changes)
    with pytest.raises(og.ModelError, match=name):
        run(tmp_path)
