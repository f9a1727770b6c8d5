"""ONNX Runtime's wheels as pip leaves them, each time in a site-packages folder and a process of their own."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ortgen as og
from ortgen.runtime.cuda_arena import translate_arena_options
from ortgen.runtime.library import library_path
from support.system import link_or_copy

pytestmark = pytest.mark.skipif(
    "ONNXRUNTIME_SHARED_LIBRARY_PATH" in os.environ or any(importlib.metadata.distributions(name="onnxruntime-gpu")),
    reason="these need the CPU wheel's library",
)

SWITCH = 'run `pip uninstall -y onnxruntime onnxruntime-gpu` and then `pip install "onnxruntime-gpu[cuda,cudnn]"`'
CUDA_LIBRARY = "capi/libonnxruntime_providers_cuda.so"
HIDING = """
import sys
from importlib.machinery import PathFinder
class OtherPackages:
    def find_spec(name, path, target=None):
        return None if path or name.startswith(("onnxruntime", "nvidia")) else PathFinder.find_spec(name, [{real!r}])
sys.path[:] = {path!r}
sys.meta_path.append(OtherPackages)
"""


class Site:
    """This environment's site-packages, less ONNX Runtime."""

    def __init__(self, folder):
        self.folder, self.real = folder, library_path().parents[2]
        folder.mkdir()

    def record(self, *wheels):
        for name in wheels:
            info = self.folder / f"{name.replace('-', '_')}-1.32.0.dist-info"
            info.mkdir()
            (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.32.0\n", encoding="utf-8")

    def write(self, name, text=""):
        path = self.folder / "onnxruntime" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def add_cpu_library(self):
        self.write(CUDA_LIBRARY)  # The CPU wheel neither replaces nor removes it.
        link_or_copy(library_path(), self.folder / "onnxruntime/capi" / library_path().name)

    def python(self, script, *arguments):
        path = [str(self.folder) if Path(entry) == self.real else entry for entry in sys.path]
        prelude = HIDING.format(path=path, real=str(self.real))
        command = [sys.executable, "-c", prelude + script, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    def ortgen(self, *arguments):
        return self.python("from ortgen.cli import main; sys.exit(main(sys.argv[1:]))", *arguments)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site-packages")


def test_the_cpu_wheel_over_the_gpu_wheel(site, tiny_fp32):
    site.record("onnxruntime-gpu", "onnxruntime")
    site.write("__init__.py")
    site.add_cpu_library()
    cause = f"onnxruntime, the CPU wheel, has overwritten onnxruntime-gpu's library; {SWITCH}"

    refused = site.ortgen("info", tiny_fp32, "--device", "cuda")
    assert (refused.returncode, refused.stderr) == (1, f"ortgen: error: cannot run on CUDA: {cause}\n")
    chosen = site.ortgen("info", tiny_fp32, "--device", "auto", "--json")
    assert chosen.stderr == f"ortgen: warning: running on cpu, not cuda: {cause}\n"
    assert json.loads(chosen.stdout)["cuda_problem"] == cause
    on_the_cpu = site.ortgen("info", tiny_fp32)
    assert (on_the_cpu.returncode, on_the_cpu.stderr, cause in on_the_cpu.stdout) == (0, "", True)


@pytest.mark.parametrize(
    ("wheels", "leftover", "cause"),
    [
        (["onnxruntime-gpu"], CUDA_LIBRARY, f"uninstalling onnxruntime takes them along; {SWITCH}"),
        (["onnxruntime-directml"], None, "and then `pip install onnxruntime-directml`"),
        (["onnxruntime"], None, "onnxruntime-gpu takes them along; run `pip install --force-reinstall --no-deps"),
        ([], None, "was not found: run `pip install onnxruntime`"),
    ],
)
def test_a_library_that_is_gone(site, wheels, leftover, cause):
    site.record(*wheels)
    if leftover:
        site.write(leftover)
    result = site.ortgen("info")
    assert result.returncode == 1
    assert cause in result.stderr


def test_a_library_of_another_version_outlasts_the_files_around_it(site, tiny_fp32):
    site.record("onnxruntime-gpu")
    site.add_cpu_library()
    result = site.ortgen("info", tiny_fp32, "--device", "cuda")
    assert "onnxruntime-gpu is installed, but its files are gone" in result.stderr


def test_a_gpu_wheel_in_another_folder_has_not_been_overwritten(site):
    site.record("onnxruntime-gpu")
    script = f"sys.path.insert(0, {str(site.real)!r}); from ortgen.cli import main; main(['info', '--json'])"
    assert "cuda_problem" not in json.loads(site.python(script).stdout)


def test_what_preloading_prints_is_kept_for_the_error(site, tiny_fp32):
    """The CPU wheel loads nothing, so the GPU wheel's complaint comes from a stand-in."""
    site.write("__init__.py", "def preload_dlls(): print('\\033[33mFailed to load libcublas.so.13\\033[0m')")
    site.add_cpu_library()
    (site.folder / "nvidia").mkdir()
    script = """
import ortgen
ortgen._core.provider_names = lambda: ["CUDA", "CPU"]
assert not ortgen.is_cuda_available()
ortgen.Model(sys.argv[1], device="cuda")
"""
    result = site.python(script, tiny_fp32)
    assert result.stdout == ""
    assert "needs an NVIDIA GPU, its driver" in result.stderr
    assert result.stderr.endswith(" Failed to load libcublas.so.13)\n")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"arena_extend_strategy": "1", "max_mem": "0"}, {"arena_extend_strategy": "kSameAsRequested"}),
        (
            {"arena_extend_strategy": "0", "max_mem": "9"},
            {"arena_extend_strategy": "kNextPowerOfTwo", "gpu_mem_limit": "9"},
        ),
        ({"arena_extend_strategy": "-1", "max_mem": "-1", "initial_chunk_size_bytes": "-1"}, {}),
        ({"arena_extend_strategy": "kSameAsRequested", "gpu_mem_limit": "9", "sdpa_kernel": "1"}, None),
    ],
)
def test_onnxruntime_genais_arena_options_become_the_providers(given, expected):
    assert translate_arena_options(given) == (given if expected is None else expected)


def test_a_chunk_size_is_dropped_with_a_warning():
    with pytest.warns(UserWarning, match="ignoring the CUDA option max_dead_bytes_per_chunk"):
        assert translate_arena_options({"max_dead_bytes_per_chunk": "1024"}) == {}


@pytest.mark.parametrize("value", ["-2", "4GB", ""])
def test_a_bad_arena_size_is_named(tiny_fp32, value):
    config = og.Config(tiny_fp32)
    config.set_provider_option("cuda", "max_mem", value)
    with pytest.raises(og.ModelError, match=f"the CUDA option max_mem is '{value}'"):
        og.Model(config)
