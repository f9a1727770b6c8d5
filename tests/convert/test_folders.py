"""What a conversion reads, what it writes, and what it refuses."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import ortgen as og
from ortgen._errors import ArgumentError, ModelError
from ortgen.convert import CHECKPOINT_PATTERNS, CONVERTER_VERSION, check_architecture, convert
from support.checkpoints import EOS_ID, make_checkpoint
from support.encoders import update_json
from support.system import full_disk, needs_file_size_limit, needs_symlinks, windows_only

LAST_MATRIX = "model.layers.1.mlp.down_proj.weight"


@pytest.fixture
def checkpoint(tiny_checkpoint, tmp_path):
    return shutil.copytree(tiny_checkpoint, tmp_path / "checkpoint")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def replace_tensor(checkpoint, name, value):
    tensors = load_file(checkpoint / "model.safetensors") | {name: value}
    save_file({key: tensor for key, tensor in tensors.items() if tensor is not None}, checkpoint / "model.safetensors")


def converted_config(checkpoint):
    convert(checkpoint, checkpoint.parent / "out", progress=False)
    return json.loads((checkpoint.parent / "out/genai_config.json").read_text())


def test_calibration_repeats_exactly_and_leaves_no_scratch_files(checkpoint, tmp_path):
    for name in ("a", "b/nested"):
        convert(checkpoint, tmp_path / name, precision="int4", progress=False)
    files = contents(tmp_path / "a")
    assert files == contents(tmp_path / "b/nested")
    record = json.loads(files.pop("ortgen_conversion.json"))
    names = ["genai_config.json", "model.onnx", "model.onnx.data", "tokenizer.json", "tokenizer_config.json"]
    assert record == {"converter_version": CONVERTER_VERSION, "precision": "int4", "calibrated": True, "files": names}
    assert sorted(files) == names
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "checkpoint"]


def test_calibration_refuses_a_path_that_onnxruntime_cannot_open(checkpoint, tmp_path):
    with pytest.raises(ArgumentError, match="valid UTF-8"):
        convert(checkpoint, tmp_path / "caf\udce9", precision="int4", progress=False)


def test_progress_goes_to_stderr_and_only_on_request(checkpoint, tmp_path, capfd):
    convert(checkpoint, tmp_path / "out", progress=False)
    assert tuple(capfd.readouterr()) == ("", "")
    convert(checkpoint, tmp_path / "out")
    out, err = capfd.readouterr()
    assert not out and "Converting to int8" in err


def test_an_earlier_conversion_is_replaced_even_as_the_working_directory(checkpoint, tiny_int8, tmp_path, monkeypatch):
    (checkpoint / "additional_chat_templates").mkdir()
    (checkpoint / "additional_chat_templates/rag.jinja").write_text("old")
    convert(checkpoint, tmp_path / "out", precision="fp32", progress=False)
    shutil.rmtree(checkpoint / "additional_chat_templates")
    monkeypatch.chdir(tmp_path / "out")
    convert(checkpoint, Path(), progress=False)
    assert contents(Path()) == contents(tiny_int8)


def test_a_conversion_that_is_stopped_while_it_moves_in_does_not_load(checkpoint, tiny_fp32, tmp_path, monkeypatch):
    target, replace, moved = shutil.copytree(tiny_fp32, tmp_path / "out"), Path.replace, []

    def check_and_replace(path, destination):
        for spec in (target, target / "model.onnx") if moved else ():  # Before any move, the old one is whole.
            with pytest.raises(ModelError):
                og.Model(spec, threads=1)
        moved.append(path.name)
        return replace(path, destination)

    monkeypatch.setattr(Path, "replace", check_and_replace)
    convert(checkpoint, target, progress=False)
    assert sorted(moved) == sorted([*contents(tiny_fp32), *contents(target)])


@pytest.mark.parametrize("stopped_at", ["genai_config.json", "model.onnx"])
def test_ctrl_c_while_it_moves_in_restores_the_old_one(checkpoint, tiny_fp32, tmp_path, monkeypatch, stopped_at):
    target, replace = shutil.copytree(tiny_fp32, tmp_path / "out"), Path.replace

    def stop_or_replace(path, destination):
        if (path.parent.name, path.name) == ("entry", stopped_at):
            raise KeyboardInterrupt
        return replace(path, destination)

    monkeypatch.setattr(Path, "replace", stop_or_replace)
    with pytest.raises(KeyboardInterrupt):
        convert(checkpoint, target, progress=False)
    assert contents(target) == contents(tiny_fp32)


@windows_only
def test_a_folder_with_an_open_file_is_left_whole(checkpoint, tiny_fp32, tmp_path):
    target = shutil.copytree(tiny_fp32, tmp_path / "out")
    with (target / "genai_config.json").open("rb"), pytest.raises(ArgumentError, match="a program has it open"):
        convert(checkpoint, target, progress=False)
    assert contents(target) == contents(tiny_fp32)


def test_conversions_into_one_folder_move_in_one_at_a_time(checkpoint, tiny_fp32, tmp_path, monkeypatch):
    (target := tmp_path / "out").mkdir()
    replace, rivals = Path.replace, []

    def let_a_rival_in(path, destination):
        if path.name == "model.onnx" and threading.current_thread() is threading.main_thread():
            rivals.append(pool.submit(convert, checkpoint, target, precision="fp32", progress=False))
            wait(rivals, timeout=0.3)
        return replace(path, destination)

    monkeypatch.setattr(Path, "replace", let_a_rival_in)
    with ThreadPoolExecutor(1) as pool:
        convert(checkpoint, target, progress=False)
    rivals[0].result()
    assert contents(target) == contents(tiny_fp32)


@needs_file_size_limit
def test_a_full_disk_leaves_the_target_as_it_was(checkpoint, tiny_int8, tmp_path):
    target = shutil.copytree(tiny_int8, tmp_path / "out")
    with full_disk(100_000), pytest.raises(ArgumentError, match=r"cannot write .*out: File too large"):
        convert(checkpoint, target, precision="fp32", progress=False)
    assert contents(target) == contents(tiny_int8)


@needs_symlinks
def test_a_link_out_of_the_checkpoint_is_not_followed(checkpoint, tmp_path):
    (tmp_path / "private").write_text("secret")
    (checkpoint / "chat_template.jinja").symlink_to(tmp_path / "private")
    with pytest.raises(ModelError, match=r"chat_template\.jinja leads to .*outside"):
        convert(checkpoint, tmp_path / "out", progress=False)
    (checkpoint / "chat_template.jinja").unlink()
    (checkpoint / "shard").symlink_to((checkpoint / "model.safetensors").rename(tmp_path / "weights"))
    (checkpoint / "model.safetensors.index.json").write_text('{"weight_map": {"a": "shard"}}')
    with pytest.raises(ModelError, match=r"shard leads to .*outside"):
        convert(checkpoint, tmp_path / "out", progress=False)


def test_a_config_with_fewer_layers_than_the_weights_is_refused(checkpoint, tmp_path):
    update_json(checkpoint / "config.json", num_hidden_layers=1)
    with pytest.raises(ModelError, match=r"config\.json ends at layer 0, but the weights have layers\.1\."):
        convert(checkpoint, tmp_path / "out", progress=False)


def test_other_files_are_never_replaced(checkpoint, tiny_int8, tmp_path):
    annotated = shutil.copytree(tiny_int8, tmp_path / "annotated")
    (annotated / "notes.txt").write_text("mine")
    for target, named in [(checkpoint, "config.json"), (annotated, "notes.txt")]:
        before = contents(target)
        with pytest.raises(ArgumentError, match=f"did not write.*{named}"):
            convert(checkpoint, target, precision="fp32", progress=False)
        assert contents(target) == before
    with pytest.raises(ArgumentError, match="is a file"):
        convert(checkpoint, annotated / "notes.txt", progress=False)
    with pytest.raises(ArgumentError, match="cannot write"):
        convert(checkpoint, annotated / "notes.txt/below", progress=False)


@pytest.mark.parametrize(
    ("tensor", "precision", "message"),
    [
        (None, "int8", "no tensor ending in layers.1.mlp.down_proj.weight"),
        (np.zeros((64, 96), np.float32), "int8", r"shape \[64, 128\], but found .*down_proj.weight \[64, 96\]"),
        (np.full((64, 128), np.nan, np.float32), "int8", f"{LAST_MATRIX} holds NaN"),
        (np.zeros((64, 128), np.int8), "int8", f"{LAST_MATRIX} is I8"),
        (np.full((64, 128), 1e5, np.float32), "fp16", "100000, and fp16 ends at 65504"),
    ],
)
def test_a_bad_tensor_is_named_and_the_target_is_untouched(tensor, precision, message, checkpoint, tiny_fp32, tmp_path):
    replace_tensor(checkpoint, LAST_MATRIX, tensor)
    earlier = shutil.copytree(tiny_fp32, tmp_path / "earlier")
    for target in (tmp_path / "new", earlier):
        with pytest.raises(ModelError, match=message):
            convert(checkpoint, target, precision=precision, progress=False)
    assert contents(earlier) == contents(tiny_fp32)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint", "earlier"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "'mamba'; the known architectures are .*gemma2, .*llama, .*smollm3"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_hidden_layers": "2"}, "num_hidden_layers must be a whole number of at least 1, not '2'"),
        ({"num_hidden_layers": 2**31 - 1}, "num_hidden_layers must be at most"),
        ({"max_position_embeddings": 2**31 - 1}, "max_position_embeddings must be at most"),
        ({"head_dim": 2**30}, "head_dim must be at most"),
        ({"rope_scaling": {"type": "yarn", "factor": 1e9}}, "factor gives 512000000000 positions"),
        ({"rope_scaling": {"type": "yarn"}, "rope_theta": 1}, "rope_theta must be more than 1"),
        ({"rope_theta": 1e308}, "rope_theta must be a positive number"),
        ({"num_key_value_heads": 3}, r"\(4\) must be a multiple of num_key_value_heads \(3\)"),
        ({"head_dim": 20}, "multiple of 8, not 20"),
        ({"head_dim": 24}, "multiples of 16, not 24"),
        ({"hidden_act": "mish"}, "'mish' is not supported"),
        ({"rope_scaling": {"type": "spiral"}}, "'spiral' is not supported; these are: .*yarn"),
        ({"rope_scaling": {"type": "linear", "factor": 0}}, "factor must be a positive number, not 0"),
        ({"rope_scaling": {"type": "longrope", "short_factor": [1]}}, "short_factor must be a list of 8"),
        ({"quantization_config": {"bits": 4}}, "already quantised"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "does not generate text"),
    ],
)
def test_a_bad_config_is_refused_without_the_weights(changes, message, checkpoint):
    (checkpoint / "model.safetensors").unlink()
    update_json(checkpoint / "config.json", **changes)
    with pytest.raises(ModelError, match=rf"config\.json: .*{message}"):
        check_architecture(checkpoint)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda data: data[:-100], "damaged or incomplete"),
        ("model.safetensors", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        ("tokenizer.json", lambda data: data[:-100], "not valid JSON"),
    ],
)
def test_a_damaged_file_is_named(name, damage, message, checkpoint, tmp_path):
    (checkpoint / name).write_bytes(damage((checkpoint / name).read_bytes()))
    with pytest.raises(ModelError, match=f"{name} is {message}"):
        convert(checkpoint, tmp_path / "out", progress=False)


def test_missing_inputs_are_named(checkpoint, tmp_path):
    with pytest.raises(ArgumentError, match="fp32, fp16, int8, int4, not 'q4'"):
        convert(checkpoint, tmp_path / "out", precision="q4")
    with pytest.raises(ModelError, match="absent is not a folder"):
        convert(tmp_path / "absent", tmp_path / "out")
    (checkpoint / "model.safetensors").rename(checkpoint / "pytorch_model.bin")
    with pytest.raises(ModelError, match="save them as safetensors"):
        convert(checkpoint, tmp_path / "out")


def test_shards_must_exist_beside_their_index(tmp_path):
    sharded = make_checkpoint(tmp_path / "sharded", shards=2)
    assert all(any(fnmatch(path.name, pattern) for pattern in CHECKPOINT_PATTERNS) for path in sharded.iterdir())
    (sharded / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(ModelError, match=r"cannot read .*00002-of-00002"):
        convert(sharded, tmp_path / "out")
    update_json(sharded / "model.safetensors.index.json", weight_map={"lm_head.weight": "../other.safetensors"})
    with pytest.raises(ModelError, match="in the same folder"):
        convert(sharded, tmp_path / "out")


def test_the_generation_config_sets_token_ids_and_search_defaults(checkpoint):
    generation = {"eos_token_id": [2, 7.0], "do_sample": True, "temperature": 2, "top_k": None, "max_length": 20}
    (checkpoint / "generation_config.json").write_text(json.dumps(generation), encoding="utf-16")
    update_json(checkpoint / "config.json", pad_token_id=-1)
    update_json(checkpoint / "tokenizer_config.json", pad_token=None)
    config = converted_config(checkpoint)
    assert [config["model"][f"{kind}_token_id"] for kind in ("bos", "eos", "pad")] == [1, [2, 7], 2]
    assert [config["search"][key] for key in ("do_sample", "temperature", "top_k", "max_length")] == [True, 2, 50, 512]


def test_unusable_generation_defaults_are_passed_over_with_a_warning(checkpoint):
    generation = {"temperature": "0.7", "top_p": 7, "top_k": -1, "eos_token_id": "</s>"}
    (checkpoint / "generation_config.json").write_text(json.dumps(generation))
    with pytest.warns(
        UserWarning, match=r"generation_config\.json: ignoring (temperature|top_p|eos_token_id)"
    ) as caught:
        config = converted_config(checkpoint)
    assert (len(caught), config["model"]["eos_token_id"]) == (3, EOS_ID)
    assert [config["search"][key] for key in ("temperature", "top_p", "top_k")] == [1, 1, 0]


def test_the_tokenizer_supplies_a_missing_eos(checkpoint):
    update_json(checkpoint / "config.json", eos_token_id=None)
    assert converted_config(checkpoint)["model"]["eos_token_id"] == EOS_ID


def test_yarn_extends_the_context(checkpoint):
    update_json(checkpoint / "config.json", rope_scaling={"type": "yarn", "factor": 4.0})
    assert converted_config(checkpoint)["model"]["context_length"] == 2048


@pytest.mark.parametrize(
    ("generation", "expected"),
    [
        (None, [0, EOS_ID]),
        ({"temperature": 0.5}, [0, EOS_ID]),
        ({"_from_model_config": True, "eos_token_id": 0}, [0, EOS_ID]),
        ({"eos_token_id": 0}, 0),
    ],
)
def test_a_reply_also_ends_at_the_tokenizers_eos_unless_the_endings_were_chosen(checkpoint, generation, expected):
    update_json(checkpoint / "config.json", eos_token_id=0)
    (checkpoint / "generation_config.json").unlink(missing_ok=True)
    if generation:
        (checkpoint / "generation_config.json").write_text(json.dumps(generation))
    assert converted_config(checkpoint)["model"]["eos_token_id"] == expected
