"""URLs and hub names, against a small server on the loopback interface that speaks the hub's protocol."""

import json
import os
import shutil
import subprocess
import sys

import onnx
import pytest

import ortgen as og
from ortgen.convert import CONVERTER_VERSION
from ortgen.loading import is_present
from ortgen.sources import cache
from support.exports import reference_greedy, write_export
from support.generation import greedy
from support.hub import serve_hub
from support.system import HAS_SYMLINKS


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve_hub(tmp_path, monkeypatch) as server:
        yield server


def test_a_url_is_downloaded_once(server):
    served = write_export(server.root / "zoo/gpt2", "zoo")
    url = f"{server.url}/zoo/gpt2/resolve/main/model.onnx"
    assert not is_present(url)
    for _ in range(2):
        assert greedy(og.Model(url, tokenizer=served, threads=1), [5, 6], 3) == reference_greedy([5, 6], 3)
    assert is_present(url)
    assert len(server.sent) == 1


@pytest.mark.parametrize(
    ("name", "cut_at", "message"),
    [
        ("absent.onnx", None, "404"),
        ("model.onnx", 1000, "ended after 1000 of"),
        ("config.json", None, "not an ONNX model"),
    ],
)
def test_a_failed_download_is_not_cached(server, name, cut_at, message):
    write_export(server.root / "zoo/gpt2", "zoo")
    server.cut_at = cut_at
    with pytest.raises(og.ModelError, match=f"{name}.*{message}"):
        og.Model(f"{server.url}/zoo/gpt2/resolve/main/{name}")
    assert not cache.entries()


def load_from_hub(server, requests, **variables):
    """[was present, graph name or error] for each Model(**request). The hub's client reads its settings on import."""
    script = """
import json, sys
import ortgen as og
from ortgen.loading import is_present
for request in json.loads(sys.argv[1]):
    present = is_present(request["spec"], precision=request.get("precision"))
    try:
        model = og.Model(**request, threads=1)
        og.Tokenizer(model)
        print(json.dumps([present, model.info.graph.name]))
    except og.ModelError as error:
        print(json.dumps([present, str(error)]))
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    environment["HF_HUB_DISABLE_SYMLINKS"] = str(int(not HAS_SYMLINKS))
    environment |= {"HF_ENDPOINT": server.url, "HF_HOME": str(server.root.parent / "hub")} | variables
    command = [sys.executable, "-c", script, json.dumps(requests)]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_the_hub_is_asked_only_for_what_is_needed_and_only_once(server, tiny_checkpoint, tiny_fp32):
    write_export(server.root / "owner/both", "no_cache", "onnx/model.onnx")
    shutil.copytree(tiny_checkpoint, server.root / "owner/both", dirs_exist_ok=True)
    for name in ("model", "model_q4", "model_q4f16"):
        write_export(server.root / "owner/variants", "with_past", f"onnx/{name}.onnx")
    for name in ("cpu", "cuda"):
        shutil.copytree(tiny_fp32, server.root / "owner/built" / name)
    graph = server.root / "owner/variants/onnx/model_q4.onnx"
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, location="weights[0]")
    requests = [
        {"spec": "owner/both"},
        {"spec": "owner/variants", "precision": "int4"},
        {"spec": "owner/built/cpu", "tokenizer": "owner/variants"},
    ]
    graphs = ["model.onnx", "model_q4.onnx", "model.onnx"]

    *loaded, several, absent = load_from_hub(server, [*requests, {"spec": "owner/built"}, {"spec": "owner/absent"}])
    assert loaded == [[False, graph] for graph in graphs]
    assert "add one of cpu, cuda" in several[1]
    assert "owner/absent is not a local folder" in absent[1]
    assert {name for name in server.sent if ".onnx" in name or "safetensors" in name} == {
        "owner/both/model.safetensors",
        "owner/variants/onnx/model_q4.onnx",
        "owner/built/cpu/model.onnx",
        "owner/built/cpu/model.onnx.data",
    }

    for model in ("owner/both/", "owner/built/cpu/"):  # So that what an interrupted download leaves cannot load.
        sent = [name for name in server.sent if name.startswith(model)]
        assert sent == sorted(sent, key=lambda name: not name.endswith(".json"))

    shutil.rmtree(server.root)
    offline = load_from_hub(server, [*requests, {"spec": "owner/both", "precision": "fp32"}], HF_HUB_OFFLINE="1")
    assert offline == [[True, graph] for graph in [*graphs, "model.onnx"]]
    # Made from whatever the hub's cache held, so it is not filed under the hub's name.
    assert [entry.precision for entry in cache.entries() if entry.source == "owner/both"] == ["int8"]


@pytest.mark.parametrize("left_in_hub_cache", ["everything", "no weights", "nothing"])
def test_an_older_conversion_serves_until_the_hub_is_back(server, tiny_checkpoint, left_in_hub_cache, monkeypatch):
    def load():
        was_present = is_present("owner/name")
        og.Tokenizer(model := og.Model("owner/name", threads=1))
        return was_present, model.info.graph.name

    shutil.copytree(tiny_checkpoint, server.root / "owner/name")
    newer, hub_cache = CONVERTER_VERSION + 1, server.root.parent / "hub"
    assert load() == (False, "model.onnx")
    if left_in_hub_cache == "no weights":
        next(hub_cache.rglob("model.safetensors")).unlink()
    elif left_in_hub_cache == "nothing":
        shutil.rmtree(hub_cache)

    monkeypatch.setattr("ortgen.convert.CONVERTER_VERSION", newer)
    with monkeypatch.context() as offline:
        offline.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        assert load() == (True, "model.onnx")
    assert [entry.converter_version for entry in cache.entries()] == [CONVERTER_VERSION]
    assert load() == (True, "model.onnx")
    assert [entry.converter_version for entry in cache.entries()] == [CONVERTER_VERSION, newer]
