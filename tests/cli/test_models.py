"""pull, info and cache for every kind of model, and each command's refusal of the wrong kind."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import onnx
import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir
from onnxruntime.quantization import quantize_dynamic

import ortgen as og
from ortgen.sources import cache
from support.checkpoints import make_checkpoint
from support.encoders import CLASSES, make_encoder, update_json, write_json
from support.folders import KINDS
from support.generation import greedy
from support.hub import serve_hub
from support.peft import merged, write_peft
from support.system import WINDOWS, needs_pty

# By folder: its kind, and the precision that it runs at.
EXPECTED = {
    "checkpoint": ("text", "int8"),
    "converted": ("text", "fp32"),
    "export": ("text", "fp32"),
    "whisper checkpoint": ("speech", "int8"),
    "whisper export": ("speech", "fp32"),
    "embedder": ("embedding", "fp32"),
    "classifier": ("classifier", "fp32"),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("kinds")
    return {kind: KINDS[kind][0](root / kind) for kind in EXPECTED}


@pytest.fixture
def hub(tmp_path, monkeypatch, made):
    with serve_hub(tmp_path, monkeypatch) as server:
        server.publish = lambda kind, name="owner/name": shutil.copytree(made[kind], server.root / name)
        yield server


def described(cli, *arguments):
    status, out, err = cli("info", *arguments, "--json")
    assert (status, err) == (0, "")
    return json.loads(out)["model"]


@pytest.mark.parametrize("kind", EXPECTED)
def test_a_pulled_model_works_offline(cli, hub, made, kind):
    hub.publish(kind)
    status, out, err = cli("pull", "owner/name")
    assert status == 0
    assert re.fullmatch(rf"owner/name is ready \({EXPECTED[kind][1]}, [\d.]+ MiB\)\.\n", err)
    assert sum("/api/models" in request for request in hub.asked) == 1
    hub.go_offline()
    assert KINDS[kind][1]("owner/name") == KINDS[kind][1](made[kind])
    assert Path(described(cli, "owner/name")["folder"]) == Path(out.strip())


@needs_pty
def test_a_terminal_gets_one_bar_for_the_download_and_one_for_the_conversion(hub):
    hub.publish("checkpoint")
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "ortgen", "pull", "owner/name"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    text = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    download, conversion, ready = (line.rpartition("\r")[2] for line in text.strip().split("\r\n"))
    assert re.match(r"Downloading owner/name \S+ ([\d.]+)/\1 ", download)
    assert (conversion.startswith("Converting to int8"), "is ready" in ready) == (True, True)


@pytest.mark.parametrize("kind", EXPECTED)
def test_info_gives_the_kind_precision_and_size(cli, made, kind):
    model = described(cli, made[kind])
    size = sum(path.stat().st_size for path in Path(model["folder"]).rglob("*.onnx*"))
    assert (model["kind"], model["precision"], model["size_bytes"]) == (*EXPECTED[kind], size)
    assert model.get("classes") == (list(CLASSES) if kind == "classifier" else None)
    rows = rf"kind +{model['kind']}\nprecision +{model['precision']}\nsize +{size / 2**20:.1f} MiB\n"
    assert re.search(rows, cli("info", made[kind])[1])


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8", "int4"])
def test_without_a_record_the_precision_is_the_weights(cli, tiny_checkpoint, precision):
    assert cli("convert", tiny_checkpoint, "-o", "model", "--precision", precision, "--fast")[0] == 0
    Path("model/ortgen_conversion.json").unlink()
    assert described(cli, "model")["precision"] == precision


def test_a_graph_that_onnxruntime_quantised_is_int8_whatever_its_name(cli, tmp_path):
    graph = make_encoder(tmp_path / "model", output="sentence_embedding") / "model.onnx"
    quantize_dynamic(onnx.load(graph), graph)
    assert [described(cli, graph)[key] for key in ("kind", "precision")] == ["embedding", "int8"]


@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize(
    ("kind", "command", "advice"),
    [
        ("whisper checkpoint", "run MODEL Hi", "transcribe"),
        ("whisper checkpoint", "chat MODEL", "transcribe"),
        ("whisper checkpoint", "batch MODEL stdin -o out.jsonl", "transcribe"),
        ("whisper checkpoint", "bench MODEL", "transcribe"),
        ("whisper export", "serve MODEL --port 0", "serve --speech-model"),
        ("whisper export", "embed MODEL Hi", "transcribe"),
        ("checkpoint", "transcribe MODEL stdin", "run"),
        ("converted", "transcribe MODEL stdin", "run"),
        ("checkpoint", "embed MODEL Hi", "run"),
        ("export", "embed MODEL Hi", "run"),
        ("embedder", "run MODEL Hi", "embed"),
        ("embedder", "transcribe MODEL stdin", "embed"),
        ("classifier", "bench MODEL", "embed"),
    ],
)
def test_the_wrong_kind_is_refused_before_its_weights_are_touched(cli, hub, kind, command, advice, is_local):
    folder = hub.publish(kind)
    arguments = [word.replace("MODEL", str(folder) if is_local else "owner/name") for word in command.split()]
    status, _, err = cli(*arguments, stdin=b'{"prompt": "Hi"}\n')
    assert (status, f"`ortgen {advice}`" in err) == (1, True), err
    assert {Path(name).name for name in hub.sent} <= {"config.json", "genai_config.json"}
    assert not cache.entries()


@pytest.mark.parametrize("is_local", [False, True])
def test_an_embedding_model_that_was_built_from_a_decoder_is_an_encoder(cli, hub, is_local):
    folder = make_encoder(hub.root / "owner/name")
    update_json(folder / "config.json", model_type="qwen3", architectures=["Qwen3ForCausalLM"])
    if is_local:  # Here the graph can overrule even this.
        write_json(folder / "generation_config.json", {})
    assert described(cli, folder if is_local else "owner/name")["kind"] == "embedding"


def listed(cli):
    return [line.split()[0] for line in cli("cache")[1].splitlines()[1:]]


def scan_hub_cache():
    return scan_cache_dir(os.environ["HF_HUB_CACHE"])


def in_hub_cache():
    revisions = [(repo.repo_id, revision) for repo in scan_hub_cache().repos for revision in repo.revisions]
    return {f"{name}/{file.file_name}" for name, revision in revisions for file in revision.files}


@pytest.mark.parametrize("has_notes", [True, False], ids=["pulled", "cached by 0.1.0"])
@pytest.mark.parametrize("kind", ["checkpoint", "embedder"])
def test_cache_shows_the_hubs_copies_and_removes_them_only_when_asked(cli, hub, kind, has_notes):
    (hub.publish(kind) / "model.gguf").write_text("for another program")
    hub.publish(kind, "owner/fork")
    hub.publish("export", "owner/foreign")
    for name, file in (("owner/name", "model.gguf"), ("owner/foreign", "config.json")):
        hf_hub_download(name, file)
    foreign = in_hub_cache()
    assert cli("pull", "owner/fork")[0] == 0
    with_fork = in_hub_cache()
    assert cli("pull", "owner/name")[0] == 0
    if not has_notes:
        shutil.rmtree(cache.root() / ".hub")
    assert listed(cli)[2:] in (["hub:owner/fork", "hub:owner/name"], ["hub:owner/name", "hub:owner/fork"])
    size = next(repo.size_on_disk for repo in scan_hub_cache().repos if repo.repo_id == "owner/fork")
    assert re.search(rf"hub:owner/fork +{size / 2**20:.1f} MiB", cli("cache")[1])

    assert cli("cache", "remove", "owner/name", "--hub")[0] == 0
    assert (in_hub_cache(), listed(cli)[1:]) == (with_fork, ["hub:owner/fork"])
    assert "stay in the hub's cache" in cli("cache", "remove", "--all")[2]
    assert in_hub_cache() == with_fork
    if has_notes:
        assert cli("cache", "remove", "hub:owner/fork")[0] == 0
        assert (in_hub_cache(), listed(cli), scan_hub_cache().warnings) == (foreign, [], [])
        assert {repo.repo_id for repo in scan_hub_cache().repos} == {"owner/name", "owner/foreign"}


def test_removing_one_variant_keeps_the_files_of_another(cli, hub):
    folder = hub.publish("export")
    (folder / "model_q4.onnx").write_bytes((folder / "model.onnx").read_bytes())
    for precision in ("fp32", "int4"):
        assert cli("pull", "owner/name", "--precision", precision)[0] == 0
    before = in_hub_cache()
    assert cli("cache", "remove", listed(cli)[0], "--hub")[0] == 0
    assert before - in_hub_cache() == {"owner/name/model.onnx"}
    hub.go_offline()
    assert og.Model("owner/name", precision="int4", threads=1).info.graph.name == "model_q4.onnx"


@pytest.mark.parametrize("tuned", [False, True])
def test_no_command_changes_the_weights_under_a_running_model(cli, hub, tmp_path, tuned):
    checkpoint, other = hub.publish("checkpoint"), make_checkpoint(tmp_path / "other", seed=1, num_hidden_layers=1)
    hub.publish("converted", "owner/built")
    assert cli("convert", checkpoint, "-o", "model", "--precision", "fp32")[0] == 0
    models = [og.Model(name, threads=1, tuned=tuned) for name in ("model", "owner/name", "owner/built")]
    before = [greedy(model, [5, 6, 7], 8) for model in models]

    assert cli("convert", other, "-o", "model", "--precision", "fp32")[0] == 0
    status, _, complaint = cli("cache", "remove", "--all", "--hub")
    if WINDOWS:  # It cannot delete a file that is mapped.
        assert status == 1
        assert "a program has it open" in complaint
        assert greedy(og.Model("owner/name", threads=1, tuned=tuned), [5, 6, 7], 8) == before[1]
    else:
        assert status == 0
        shutil.copytree("model", hub.root / "owner/built", dirs_exist_ok=True)
        assert cli("pull", "owner/built")[0] == 0
        assert greedy(og.Model("owner/built", threads=1, tuned=tuned), [5, 6, 7], 8) != before[0]
    assert [greedy(model, [5, 6, 7], 8) for model in models] == before


def test_run_takes_an_adapter_as_its_model(cli, tiny_checkpoint, tmp_path):
    adapter = write_peft(tmp_path / "adapter", tiny_checkpoint)
    models = (adapter, merged(adapter, tiny_checkpoint), tiny_checkpoint)
    adapted, expected, base = (cli("run", model, "Hi", "--precision", "fp32", "-n", 12, "-q") for model in models)
    assert adapted == expected != base


def test_the_caches_precision_reaches_the_model(cli, tiny_fp32):
    Path("text.txt").write_text("Why is the sky blue? " * 9, encoding="utf-8")
    options = (["--kv-precision", name] for name in ("fp32", "int8"))
    exact, rounded = (json.loads(cli("score", tiny_fp32, "text.txt", "--json", *given)[1]) for given in options)
    assert rounded["perplexity"] != exact["perplexity"] == pytest.approx(rounded["perplexity"], rel=0.1)
