"""Model folders as people really have them: damaged, oddly saved, linked or hostile."""

import json
import shutil
from pathlib import Path

import onnx
import pytest

import ortgen as og
from ortgen.loading import is_present
from support.generation import greedy
from support.system import needs_symlinks

PROMPT = [11, 50, 123]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.fixture
def folder(tiny_fp32, tmp_path):
    return shutil.copytree(tiny_fp32, tmp_path / "my модель 模型")


@pytest.fixture
def works(tiny_oracle):
    def check(spec):
        for tuned in (False, True):
            assert greedy(og.Model(spec, threads=1, tuned=tuned), PROMPT, 3) == tiny_oracle.greedy(PROMPT, 3)

    return check


def edit_decoder(folder, **values):
    config = json.loads((folder / "genai_config.json").read_text())
    config["model"]["decoder"] |= values
    (folder / "genai_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("name", ["genai_config.json", "model.onnx", "model.onnx.data"])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated|not valid JSON"),
        (lambda data: b"", "truncated|not valid JSON"),
        (lambda data: LFS_POINTER, "Git LFS pointer"),
    ],
    ids=["half", "empty", "pointer"],
)
def test_a_damaged_file_is_named_with_the_cause(folder, name, damage, cause):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(og.ModelError, match=f"{name} .*({cause})"):
        og.Model(folder)


@pytest.mark.parametrize("name", ["model.onnx", "model.onnx.data"])
def test_a_missing_file_is_named(folder, name):
    assert is_present(folder)
    (folder / name).unlink()
    assert not is_present(folder)
    with pytest.raises(og.ModelError, match=f"cannot read .*{name}"):
        og.Model(folder)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "is not a model"),
        (["config.json", "pytorch_model.bin"], "safetensors"),
        (["adapter_model.safetensors"], "PEFT adapter's weights, but adapter_config.json is missing"),
        (["model.onnx.data"], "weights of model.onnx, but that file is missing"),
        (["a.onnx", "b.onnx"], "name one of its graphs"),
        (["cpu/genai_config.json", "cuda/genai_config.json"], "add one of cpu, cuda"),
    ],
)
def test_a_folder_with_no_model_says_what_it_has(tmp_path, files, message):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert not is_present(tmp_path)
    with pytest.raises(og.ModelError, match=message):
        og.Model(tmp_path)


@pytest.mark.parametrize("spec", ["", None, 3, b"bytes", "a\0b", "./absent", "absent", "/absent/model.onnx", "x" * 300])
def test_a_spec_that_names_nothing_is_refused(spec):
    assert not is_present(spec)
    with pytest.raises(og.ArgumentError):
        og.Model(spec)


def test_a_head_size_that_the_graph_leaves_to_the_config_is_checked(folder, works):
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for value in (*model.graph.input, *model.graph.output):
        if len(shape := value.type.tensor_type.shape.dim) == 4:
            shape[3].dim_param = "kv_cache_dim"
    attention = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention").output[0]
    model.graph.value_info.append(
        onnx.helper.make_tensor_value_info(attention, onnx.TensorProto.FLOAT, [None, None, 64])
    )
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    works(folder)
    edit_decoder(folder, head_size=8)
    with pytest.raises(og.ModelError, match=r"model\.onnx: the config has head_size 8, but the graph's is 16"):
        og.Model(folder)


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize(("key", "actual"), [("num_key_value_heads", 2), ("head_size", 16)])
def test_heads_that_the_graph_declares_are_checked(folder, key, actual, tuned):
    edit_decoder(folder, **{key: 5})
    with pytest.raises(og.ModelError, match=f"the config has {key} 5, but the graph's is {actual}"):
        og.Model(folder, tuned=tuned)


def test_precision_must_be_able_to_apply(tiny_fp32):
    assert og.Model(tiny_fp32, precision="fp32", threads=1).vocab_size == 384
    for precision, message in [("int4", "already converted"), ("int3", "must be one of")]:
        with pytest.raises(og.ArgumentError, match=message):
            og.Model(tiny_fp32, precision=precision)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_read_only_folder_saved_on_windows_works(folder, works, encoding):
    path = folder / "genai_config.json"
    path.write_text("\n" + path.read_text(encoding="utf-8") + "\n\n", encoding=encoding, newline="\r\n")
    before = sorted(folder.iterdir())
    folder.chmod(0o555)
    works(folder)
    folder.chmod(0o755)
    assert sorted(folder.iterdir()) == before


def test_a_relative_path_survives_a_change_of_directory(folder, works, monkeypatch):
    monkeypatch.chdir(folder.parent)
    config = og.Config(folder.name)
    monkeypatch.chdir(folder)
    works(config)


@needs_symlinks
def test_the_hub_caches_links_work(tiny_fp32, works, tmp_path):
    repository = tmp_path / "models--owner--name"
    snapshot = repository / "snapshots" / "0123"
    snapshot.mkdir(parents=True)
    (repository / "blobs").mkdir()
    for index, path in enumerate(tiny_fp32.iterdir()):
        shutil.copy(path, repository / "blobs" / str(index))
        (snapshot / path.name).symlink_to(Path("../../blobs", str(index)))  # With the system's slashes.
    works(snapshot)


@needs_symlinks
def test_the_folder_itself_may_be_a_link(folder, works, tmp_path):
    (tmp_path / "link").symlink_to(folder)
    works(tmp_path / "link")


@pytest.mark.parametrize("name", ["genai_config.json", "model.onnx", "model.onnx.data", "tokenizer.json"])
@needs_symlinks
def test_a_link_out_of_the_folder_needs_the_callers_consent(folder, works, monkeypatch, name):
    (folder / name).symlink_to((folder / name).rename(folder.parent / name))
    with pytest.raises(og.ModelError, match="outside the model's folder"):
        og.Model(folder)
    monkeypatch.setenv("ORTGEN_ALLOW_OUTSIDE_FILES", "1")
    works(folder)


@needs_symlinks
def test_a_named_chat_template_cannot_link_outside(folder):
    (folder.parent / "notes.txt").write_text("private")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "default.jinja").symlink_to(folder.parent / "notes.txt")
    with pytest.raises(og.ModelError, match="outside the model's folder"):
        og.Model(folder)


@pytest.mark.parametrize("absolute", [False, True])
def test_a_config_or_graph_cannot_name_a_file_outside(folder, absolute):
    outside = shutil.copytree(folder, folder.parent / "outside")
    prefix = str(outside) if absolute else "../outside"
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    next(
        entry for tensor in model.graph.initializer for entry in tensor.external_data
    ).value = f"{prefix}/model.onnx.data"
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(og.ModelError, match=r"model\.onnx\.data, outside"):
        og.Model(folder)
    edit_decoder(folder, filename=f"{prefix}/model.onnx")
    with pytest.raises(og.ModelError, match=r"model\.onnx, outside"):
        og.Model(folder)


def test_only_the_caller_may_load_libraries_or_write_files(folder, tmp_path):
    options = {"custom_ops_library": str(tmp_path / "absent.so"), "enable_profiling": str(tmp_path / "profile")}
    edit_decoder(folder, session_options=options)
    with pytest.warns(UserWarning, match="a model folder may not set") as caught:
        config = og.Config(folder)
    greedy(og.Model(config, threads=1), PROMPT, 1)
    assert (len(caught), list(tmp_path.glob("profile*"))) == (2, [])
    config.overlay({"model": {"decoder": {"session_options": options}}})
    with pytest.raises(og.OrtException, match=r"absent\.so"):
        og.Model(config)
