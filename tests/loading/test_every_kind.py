"""What must hold for each file of each kind of model folder."""

import codecs
import re
import shutil

import pytest

import ortgen as og
from support.folders import KINDS, files_read
from support.system import HAS_SYMLINKS, needs_symlinks

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("kinds")
    return {kind: make(root / kind) for kind, (make, _) in KINDS.items()}


@pytest.fixture
def copy(made, tmp_path):
    return lambda kind: shutil.copytree(made[kind], tmp_path / "my [1] модель 模型")


def damages(path, outside):
    """Damages `path` in one way after another, and yields the cause that the error must give."""
    data = path.read_bytes()
    path.write_bytes(b"" if path.suffix == ".jinja" else data[: len(data) // 2])
    yield "truncated|incomplete|cut short|empty|does not belong"
    path.write_bytes(LFS_POINTER)
    yield "Git LFS pointer"
    outside.write_bytes(data)
    if HAS_SYMLINKS:
        for target, cause in [("gone", "broken link|No such file"), (outside, "outside the model's folder")]:
            path.unlink()
            path.symlink_to(target)
            yield cause
    outside.replace(path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_or_escaping_file_is_named_with_the_cause(kind, copy, tmp_path):
    folder, run = copy(kind), KINDS[kind][1]
    for path in files_read(folder):
        for cause in damages(path, tmp_path / "elsewhere"):
            with pytest.raises(og.ModelError, match=rf"{re.escape(str(path))}\b.*({cause})"):
                run(folder)


@pytest.mark.parametrize("kind", ["checkpoint", "old export", "embedder", "embedder checkpoint"])
def test_files_saved_on_windows_give_the_same_result(kind, copy, made):
    folder, run = copy(kind), KINDS[kind][1]
    for index, path in enumerate(path for path in files_read(folder) if path.suffix in (".json", ".jinja", ".txt")):
        text = path.read_text(encoding="utf-8").replace("\n", "\r\n") + ("" if path.suffix == ".jinja" else "\r\n \r\n")
        path.write_bytes(text.encode("utf-16") if index % 2 else codecs.BOM_UTF8 + text.encode())
    assert run(folder) == run(made[kind])


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("checkpoint", "config.json"),
        ("checkpoint", "model.safetensors.index.json"),
        ("checkpoint", "tokenizer.json"),
        ("converted", "genai_config.json"),
        ("export", "model.onnx"),
        ("old export", "merges.txt"),
        ("whisper checkpoint", "model.safetensors"),
        ("whisper converted", "genai_config.json"),
        ("whisper export", "config.json"),
        ("embedder", "modules.json"),
        ("embedder", "1_Pooling/config.json"),
        ("embedder", "2_Dense/model.safetensors"),
    ],
)
def test_a_missing_file_is_named(kind, name, copy):
    folder = copy(kind)
    (folder / name).unlink()
    with pytest.raises(og.ModelError, match=rf"{re.escape(str(folder))}.*\b{name.rpartition('/')[2]}"):
        KINDS[kind][1](folder)


def test_a_length_may_have_a_decimal_point_but_not_quotes(copy):
    path = copy("embedder") / "sentence_bert_config.json"
    path.write_text('{"max_seq_length": 7.0}')
    assert og.Encoder(path.parent, threads=1).max_length == 7
    path.write_text('{"max_seq_length": "7"}')
    with pytest.raises(og.ModelError, match=r"sentence_bert_config\.json: max_seq_length must be a number"):
        og.Encoder(path.parent, threads=1)


def test_merges_cut_at_the_end_of_a_line_are_noticed(copy):
    path = copy("old export") / "merges.txt"
    path.write_text("".join(path.read_text(encoding="utf-8").splitlines(keepends=True)[:-1]), encoding="utf-8")
    with pytest.raises(og.ModelError, match=r"merges\.txt is truncated"):
        og.Tokenizer(path.parent)


def test_a_conversion_keeps_the_named_chat_templates(made):
    for kind in ("checkpoint", "converted"):
        tokenizer = og.Tokenizer(og.Config(made[kind]))
        assert tokenizer.apply_chat_template([{"role": "user", "content": ""}], tools=[{"a": 1}]) == '[{"a": 1}]'


@needs_symlinks
def test_a_tokenizer_alone_cannot_link_outside(copy, tmp_path):
    folder = copy("checkpoint")
    (folder / "chat_template.jinja").symlink_to((folder / "chat_template.jinja").rename(tmp_path / "private"))
    with pytest.raises(og.ModelError, match="outside the model's folder"):
        og.Tokenizer(folder)


def test_a_folder_that_is_merely_called_onnx_is_the_models_own(copy, tmp_path):
    folder = copy("export").rename(tmp_path / "onnx")
    (folder / "config.json").unlink()
    assert og.Model(folder / "model.onnx", threads=1).info.folder == folder
