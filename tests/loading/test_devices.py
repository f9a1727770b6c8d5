"""Which files a device gets. Finding them needs no device."""

import shutil

import pytest

import ortgen as og
from ortgen.api.devices import available_devices
from ortgen.cli import main
from ortgen.loading import is_present, resolve
from ortgen.sources import cache
from support.exports import write_export
from support.generation import greedy
from support.hub import serve_hub

NAME = "owner/name"


@pytest.fixture
def server(tmp_path, monkeypatch):
    with serve_hub(tmp_path, monkeypatch) as server:
        yield server


def made_for(files):
    record = files.folder.read_json("ortgen_conversion.json")
    return record["precision"], record.get("device")


def test_the_cache_keeps_devices_apart(server, tiny_checkpoint):
    wanted = [{}, {"device": "cpu"}, {"device": "cuda"}, {"device": "cuda:1", "precision": "fp16"}]
    found = [resolve(tiny_checkpoint, **options) for options in [*wanted, {"device": "cuda", "precision": "int8"}]]
    assert list(map(made_for, found)) == [("int8", None)] * 2 + [("fp16", "cuda")] * 2 + [("int8", "cuda")]
    assert sorted(entry.precision for entry in cache.entries()) == ["fp16-cuda", "int8", "int8-cuda"]


def test_a_config_takes_a_device(server, tiny_checkpoint, tiny_oracle):
    config = og.Config(tiny_checkpoint, device="dml")
    if "dml" not in available_devices():
        with pytest.raises(og.ModelError, match="cannot run on Dml"):
            og.Model(config)
    model = og.Model(config, device="cpu", threads=1)
    assert "fp16-dml" in model.info.graph.parent.name
    assert greedy(model, [5, 6], 3) == tiny_oracle.greedy([5, 6], 3)


@pytest.mark.skipif("dml" in available_devices(), reason="needs a device that is missing")
@pytest.mark.parametrize("command", ["run MODEL Hi", "info MODEL", "bench MODEL"])
@pytest.mark.parametrize("is_local", [False, True])
def test_a_missing_device_costs_no_download_or_conversion(server, tiny_checkpoint, capsys, command, is_local):
    shutil.copytree(tiny_checkpoint, server.root / NAME)
    model = str(tiny_checkpoint) if is_local else NAME
    assert main([*(word.replace("MODEL", model) for word in command.split()), "--device", "dml"]) == 1
    assert "cannot run on Dml" in capsys.readouterr().err
    assert (server.asked, cache.entries()) == ([], [])


def test_pull_and_convert_take_a_device(server, tiny_checkpoint, tmp_path, capsys):
    shutil.copytree(tiny_checkpoint, server.root / NAME)
    assert main(["convert", NAME, "--device", "cuda", "-o", str(tmp_path / "out")]) == 0
    assert "(fp16, " in capsys.readouterr().err
    assert main(["pull", NAME, "--device", "cuda"]) == 0
    [entry] = cache.entries()
    for name in ("genai_config.json", "model.onnx"):
        assert (entry.path / name).read_bytes() == (tmp_path / "out" / name).read_bytes()
    server.asked.clear()
    assert (made_for(resolve(NAME, device="cuda")), server.asked) == (("fp16", "cuda"), [])


@pytest.mark.parametrize(("cached", "precision"), [("int8", None), ("fp16", None), ("int8", "int8")])
@pytest.mark.parametrize("lost", ["*.safetensors", "*"])
def test_the_cpus_conversion_serves_a_gpu_while_the_hub_is_away(server, tiny_checkpoint, cached, precision, lost):
    shutil.copytree(tiny_checkpoint, server.root / NAME)
    resolve(NAME, precision=cached)
    for path in [path for path in (server.root.parent / "hub").rglob(lost) if not path.is_dir()]:
        path.unlink()
    server.go_offline()
    assert is_present(NAME, precision=precision, device="cuda")
    assert made_for(resolve(NAME, precision=precision, device="cuda")) == (cached, None)
    with pytest.raises(og.ModelError, match=NAME):
        resolve(NAME, precision="int4", device="cuda")


@pytest.mark.parametrize("offline", [False, True])
def test_a_gpu_gets_its_own_conversion_if_the_checkpoint_can_be_had(server, tiny_checkpoint, offline):
    shutil.copytree(tiny_checkpoint, server.root / NAME)
    resolve(NAME)
    if offline:
        server.go_offline()
    assert made_for(resolve(NAME, device="cuda")) == ("fp16", "cuda")


def test_a_built_folder_is_fetched_once_for_all_devices(server, tiny_fp32):
    shutil.copytree(tiny_fp32, server.root / NAME)
    folder = resolve(NAME, device="cuda").folder
    server.asked.clear()
    assert (resolve(NAME).folder, resolve(NAME, device="webgpu").folder, server.asked) == (folder, folder, [])


@pytest.mark.parametrize("is_local", [False, True])
def test_a_gpu_prefers_float16_exports(server, is_local):
    for name in ("model", "model_fp16", "model_q4", "model_q4f16", "model_quantized"):
        write_export(server.root / NAME, "with_past", f"onnx/{name}.onnx")
    spec = server.root / NAME if is_local else NAME

    def chosen(device):
        return [resolve(spec, precision=p, device=device).graph.stem for p in (None, "int4", "int8", "fp32")]

    assert chosen("cpu") == ["model", "model_q4", "model_quantized", "model"]
    assert chosen("cuda") == ["model_fp16", "model_q4f16", "model_quantized", "model"]
