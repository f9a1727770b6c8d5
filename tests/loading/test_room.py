"""A model that cannot fit is refused before its weights are fetched or converted."""

import json
import shutil

import pytest

import ortgen as og
from ortgen.cli import main
from ortgen.convert.sizes import checkpoint_size, gguf_size
from ortgen.loading import resolve, room
from ortgen.runtime.memory import usable_memory
from ortgen.sources import cache
from ortgen.sources.folder import ModelFolder
from support.checkpoints import WIDE, make_checkpoint
from support.gguf_files import make_gguf
from support.hub import serve_hub


@pytest.fixture
def hub(tmp_path, monkeypatch, tiny_fp32):
    with serve_hub(tmp_path, monkeypatch) as server:
        make_checkpoint(server.root / "owner/checkpoint", shards=2)
        make_gguf(server.root / "owner/gguf/tiny-Q8_0.gguf")
        shutil.copytree(tiny_fp32, server.root / "owner/built")
        yield server


def fetched_weights(hub):
    return [name for name in hub.sent if name.endswith((".safetensors", ".gguf", ".data"))]


def limit_memory(monkeypatch, count):
    monkeypatch.setattr(room, "usable_memory", lambda: count)


@pytest.mark.parametrize("name", ["owner/checkpoint", "owner/gguf", "owner/built"])
def test_too_little_memory_or_disk(name, hub, monkeypatch):
    full = shutil.disk_usage(hub.root)._replace(free=200_000)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: full)
        with pytest.raises(og.ModelError, match=rf"{name} needs about 0\.\d MiB of disk space, .* has 0.2 MiB free"):
            resolve(name)
    limit_memory(monkeypatch, 100_000)
    with pytest.raises(og.ModelError, match=rf"{name}.* of memory, and this machine has 0.1 MiB.*ALLOW_OVERSIZE=1"):
        resolve(name)
    assert not fetched_weights(hub) and not cache.entries()
    monkeypatch.setenv("ORTGEN_ALLOW_OVERSIZE", "1")
    assert resolve(name) and fetched_weights(hub)


def test_the_precision_that_fits_is_suggested(hub, monkeypatch):
    limit_memory(monkeypatch, 200_000)
    for spec in ("owner/checkpoint", hub.root / "owner/checkpoint"):
        with pytest.raises(og.ModelError, match=r"at fp32 needs about 0.5 MiB.*; at int8 it needs 0.1 MiB"):
            resolve(spec, precision="fp32")
        assert resolve(spec, precision="int8")


def test_memory_does_not_limit_a_conversion_for_elsewhere(hub, monkeypatch, tmp_path):
    limit_memory(monkeypatch, 1000)
    assert not main(["convert", "owner/checkpoint", "-o", str(tmp_path / "out")])
    assert resolve("owner/checkpoint", device="cuda")


def test_the_hubs_count_of_weights_outranks_the_configs_type(hub, monkeypatch):
    make_checkpoint(hub.root / "owner/mislabelled", torch_dtype="float16")  # Its tensors are float32.
    limit_memory(monkeypatch, 200_000)
    with pytest.raises(og.ModelError, match="of memory"):
        resolve("owner/mislabelled")
    hub.details = {"safetensors": {"parameters": {"F32": 123_200}, "total": 123_200}}
    assert resolve("owner/mislabelled")


@pytest.mark.parametrize(("kind", "precision"), [(None, "fp32"), (None, "int8"), ("Q4_0", "int8"), ("Q4_1", "int8")])
def test_the_estimate_is_near_the_size_of_the_result(kind, precision, tmp_path, monkeypatch):
    spec = make_gguf(file := tmp_path / f"in/tiny-{kind}.gguf", kind or "F32", **WIDE)
    spec = file if kind else spec
    size = (resolve(spec, precision=precision).folder.path / "model.onnx.data").stat().st_size
    cache.remove(cache.entries()[-1])
    limit_memory(monkeypatch, int(size * 0.8))
    with pytest.raises(og.ModelError, match="of memory"):
        resolve(spec, precision=precision)
    limit_memory(monkeypatch, size)
    assert resolve(spec, precision=precision)


def test_4_bit_floats_count_as_the_8_bits_that_they_are_kept_in(tmp_path):
    """gpt-oss-20b has 20.9 billion weights, in 13.8 GB of safetensors or 12.1 GB of GGUF."""
    config = {"vocab_size": 201088, "hidden_size": 2880, "tie_word_embeddings": False}
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": "mxfp4"}}))
    sizes = checkpoint_size(ModelFolder(tmp_path), 13_760_000_000), gguf_size("gpt-oss-20b-mxfp4.gguf", 12_110_000_000)
    for size in sizes:
        assert size.converted_bytes("int8") == pytest.approx(20.9e9 * 8.5 / 8, rel=0.1)
        assert size.converted_bytes("int4") == pytest.approx(20.9e9 * 4.5 / 8, rel=0.1)


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        ("0::/pod/job", {"pod/memory.max": "4096\n", "pod/job/memory.max": "max\n"}),
        ("5:cpu:/job\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "4096\n"}),
    ],
)
def test_a_containers_limit_counts(groups, limits, tmp_path):
    assert usable_memory(tmp_path) > 2**28
    for name, text in ({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{key}": limits[key] for key in limits}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    assert usable_memory(tmp_path) == 4096
