"""Converting a checkpoint once, and never leaving half of one behind."""

import errno
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ortgen as og
from ortgen import convert
from ortgen.loading import is_present, resolve
from ortgen.sources import cache
from support.checkpoints import make_checkpoint
from support.generation import greedy
from support.system import WINDOWS

KEY = cache.Key("source", "int8", "revision", 1)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write_weights(folder):
    (folder / "weights").write_text("whole")


def test_a_checkpoint_is_converted_once(tiny_checkpoint, tiny_oracle):
    assert is_present(tiny_checkpoint)
    assert not cache.entries()
    model = og.Model(tiny_checkpoint, precision="fp32", threads=1)
    assert greedy(model, [5, 6], 4) == tiny_oracle.greedy([5, 6], 4)
    written = model.info.graph.stat().st_mtime_ns
    assert resolve(tiny_checkpoint, precision="fp32").graph.stat().st_mtime_ns == written
    (entry,) = cache.entries()
    assert (entry.source, entry.precision, entry.path) == (str(tiny_checkpoint), "fp32", model.info.folder)
    cache.remove(entry)
    assert not cache.entries()
    assert greedy(model, [5, 6], 4) == tiny_oracle.greedy([5, 6], 4)
    if WINDOWS:  # It cannot delete mapped weights.
        del model
        cache.sweep()
    assert not entry.path.exists()


def test_the_key_covers_precision_revision_and_converter(tiny_checkpoint, tmp_path, monkeypatch):
    checkpoint = shutil.copytree(tiny_checkpoint, tmp_path / "checkpoint")
    folders = [resolve(checkpoint).folder, resolve(checkpoint, precision="fp32").folder]
    make_checkpoint(checkpoint, seed=1)
    folders.append(resolve(checkpoint).folder)
    monkeypatch.setattr(convert, "CONVERTER_VERSION", convert.CONVERTER_VERSION + 1)
    folders.append(resolve(checkpoint).folder)
    assert len(set(folders)) == 4
    assert resolve(checkpoint, precision="int8").folder == folders[-1]


def test_an_unknown_architecture_leaves_no_entry(tmp_path):
    checkpoint = make_checkpoint(tmp_path / "checkpoint", model_type="novel")
    assert not is_present(checkpoint)
    with pytest.raises(og.ModelError, match=r"novel.*llama"):
        og.Model(checkpoint)
    assert [path.name for path in cache.root().iterdir()] == [".locks"]


def test_a_killed_build_is_not_found_and_is_swept_up():
    script = f"""
import os
from ortgen.sources.cache import Key, obtain
obtain({KEY!r}, lambda folder: ((folder / "weights").write_text("ha"), os._exit(9)))
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 9
    assert (cache.find(KEY), cache.entries()) == (None, [])
    cache.obtain(cache.Key("another"), write_weights)
    assert not list(cache.root().glob("*.partial"))
    assert (cache.obtain(KEY, write_weights) / "weights").read_text() == "whole"


def test_a_full_disk_is_reported_and_leaves_nothing():
    def fill(folder):
        write_weights(folder)
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(og.ModelError, match=r"XDG_CACHE_HOME.*No space left"):
        cache.obtain(KEY, fill)
    assert [path.name for path in cache.root().iterdir()] == [".locks"]


def test_builds_at_once_run_one():
    builds, everyone = [], threading.Barrier(4)

    def build(folder):
        builds.append(folder)
        write_weights(folder)

    def obtain(_):
        everyone.wait()
        return (cache.obtain(KEY, build) / "weights").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(obtain, range(4))) == ["whole"] * 4
    assert len(builds) == 1


def test_sweeping_removes_damaged_entries_and_spares_the_rest():
    damaged = cache.obtain(KEY, write_weights)

    def build(folder):
        write_weights(folder)
        (damaged / "weights").write_text("ha")
        (cache.root() / "notes").mkdir()
        assert cache.sweep() > 0

    whole = cache.obtain(cache.Key("another"), build)
    assert {path.name for path in cache.root().iterdir()} == {".locks", "notes", whole.name}
    assert (cache.sweep(), (whole / "weights").read_text()) == (0, "whole")


def test_a_damaged_entry_is_built_again():
    (cache.obtain(KEY, write_weights) / "weights").write_text("ha")
    assert (cache.obtain(KEY, write_weights) / "weights").read_text() == "whole"


def test_a_cached_conversion_is_the_same_as_an_explicit_one(tiny_checkpoint, tiny_int8):
    cached = {path.name: path.read_bytes() for path in resolve(tiny_checkpoint).folder.path.iterdir()}
    assert json.loads(cached.pop("ortgen_cache.json"))["files"] == {name: len(data) for name, data in cached.items()}
    assert cached == {path.name: path.read_bytes() for path in tiny_int8.iterdir()}
