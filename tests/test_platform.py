"""What is easily lost on another system: the kernels, paths and pipes in any script, and the usual folders."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import PureWindowsPath

import pytest
from huggingface_hub import constants

import ortgen as og
from ortgen import _os
from ortgen.cli import main
from ortgen.convert import convert
from ortgen.runtime.cores import default_threads
from ortgen.sources import cache
from ortgen.sources.outputs import replacing
from support.generation import greedy
from support.hub import serve_hub
from support.system import WINDOWS, windows_only

NAME = "模型 модель é 🙂"  # No code page has all of these.


def run(*arguments, stdin=b""):
    environment = os.environ | {"PYTHONIOENCODING": "cp437", "ONNXRUNTIME_INTRA_OP_NUM_THREADS": "1"}
    return subprocess.run(
        [sys.executable, "-m", "ortgen", *arguments], input=stdin, capture_output=True, env=environment
    )


def test_the_kernels_are_on(tiny_int4):
    model = og.Model(tiny_int4, threads=1)
    assert model.info.tuned, model.info.reason


@pytest.mark.parametrize("tuned", [True, False])
def test_a_path_in_any_script(tiny_checkpoint, tiny_oracle, tmp_path, tuned):
    checkpoint = shutil.copytree(tiny_checkpoint, tmp_path / NAME / "checkpoint")
    convert(checkpoint, tmp_path / NAME / NAME, precision="fp32", progress=False)
    model = og.Model(tmp_path / NAME / NAME, threads=1, tuned=tuned)
    assert greedy(model, [5, 6, 7], 4) == tiny_oracle.greedy([5, 6, 7], 4)


def test_a_log_file_in_any_script(tiny_fp32, tmp_path):
    og.set_log_options(enabled=True, filename=str(tmp_path / NAME), model_logits=True)
    try:
        greedy(og.Model(tiny_fp32, threads=1), [5], 1)
    finally:
        og.set_log_options(enabled=False, filename="", model_logits=False)
    assert b"model_logits" in (tmp_path / NAME).read_bytes()


def test_pipes_carry_utf_8_and_plain_line_feeds(tiny_fp32, tmp_path):
    reply = run("run", tiny_fp32, "--regex", f"{NAME}\n{NAME}", "--quiet", stdin=NAME.encode())
    assert (reply.stdout, reply.stderr) == (f"{NAME}\n{NAME}\n".encode(), b"")
    assert NAME.encode() in run("run", tmp_path / NAME, "Hello").stderr


def test_text_from_a_pipe_joins_the_prompt(tiny_fp32):
    command = ["run", tiny_fp32, "--raw", "--temperature", "0", "--max-new-tokens", "8", "--quiet"]
    piped = run(*command, "One", stdin=NAME.encode() + b"\r\n").stdout
    assert piped == run(*command, f"One\n\n{NAME}").stdout != run(*command, "One").stdout


def test_a_hub_cache_without_symbolic_links(tiny_checkpoint, tiny_oracle, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", True)
    with serve_hub(tmp_path / NAME, monkeypatch) as hub:
        shutil.copytree(tiny_checkpoint, hub.root / "owner/name")
        og.Config("owner/name", precision="fp32")
        [config] = (tmp_path / NAME / "hub").rglob("config.json")
        assert not config.is_symlink()
        hub.go_offline()
        model = og.Model("owner/name", precision="fp32", threads=1)
        assert greedy(model, [5, 6, 7], 4) == tiny_oracle.greedy([5, 6, 7], 4)
        del model
        assert main(["cache", "remove", "--all", "--hub"]) == 0
        assert (cache.entries(), list((tmp_path / NAME / "hub").rglob("*.safetensors"))) == ([], [])


def test_the_cache_is_in_the_usual_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "Local"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert cache.root() == tmp_path / ("Local" if WINDOWS else ".cache") / "ortgen/v1"


@windows_only
def test_the_cores_are_those_that_psutil_finds(monkeypatch):
    import psutil

    monkeypatch.delenv("ONNXRUNTIME_INTRA_OP_NUM_THREADS", raising=False)
    fast, every = _os.physical_cores(set(range(psutil.cpu_count())))
    assert 1 <= fast <= every == psutil.cpu_count(logical=False)
    assert _os.physical_cores({0}) == (1, 1)
    assert 1 <= default_threads() <= every


@pytest.mark.parametrize(
    ("path", "known", "expected"),
    [
        ("//other/share/weights", "C:/model", True),
        ("//other/share/weights", "//ours/share/model", True),
        ("//ours/share/model/weights", "//ours/share/model", False),
        ("D:/weights", "C:/model", False),
    ],
)
def test_another_machines_share_is_known_by_its_name(path, known, expected):
    assert _os.is_on_another_share(PureWindowsPath(path), PureWindowsPath(known)) == expected


def test_an_output_that_another_program_has_open_is_replaced_or_kept(tmp_path):
    (path := tmp_path / "out.json").write_bytes(b"1")
    with path.open("rb"):
        try:
            with replacing(path) as file:
                file.write(b"2")
        except PermissionError as error:
            assert WINDOWS and "a program has it open" in error.strerror and error.filename == str(path)
    assert (json.loads(path.read_bytes()), list(tmp_path.iterdir())) == (1 if WINDOWS else 2, [path])
