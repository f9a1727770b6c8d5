"""A hub that fails, and what is left in its cache, through the hub's real client."""

import json
import shutil
import time
import types
from email.utils import formatdate
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import RemoteEntryNotFoundError

import ortgen as og
from ortgen.loading import is_present
from ortgen.sources import hub_requests
from support.folders import KINDS
from support.hub import COMMIT, DROP, Fault, serve_hub
from support.system import full_disk, needs_file_size_limit

NAME = "owner/name"
API = f"GET /api/models/{NAME}"
# By kind, a file whose absence changes the result, and one of the weights.
PARTS = {
    "checkpoint": ("generation_config.json", "model-00002-of-00002.safetensors"),
    "converted": ("tokenizer_config.json", "model.onnx.data"),
    "export": ("generation_config.json", "model.onnx"),
    "whisper checkpoint": ("generation_config.json", "model.safetensors"),
    "whisper export": ("generation_config.json", "encoder_model.onnx"),
    "embedder": ("modules.json", "onnx/model.onnx"),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """By kind, a folder and the result that it gives locally."""
    root = tmp_path_factory.mktemp("kinds")
    return {kind: (folder := KINDS[kind][0](root / kind), KINDS[kind][1](folder)) for kind in PARTS}


@pytest.fixture
def hub(tmp_path, monkeypatch, made):
    with serve_hub(tmp_path, monkeypatch) as server:
        server.waits = []
        monkeypatch.setattr(hub_requests, "time", types.SimpleNamespace(sleep=server.waits.append, time=time.time))
        server.publish = lambda kind: shutil.copytree(made[kind][0], server.root / NAME)
        server.loads = lambda kind, name=NAME: KINDS[kind][1](name) == made[kind][1]
        yield server


def fetch_one_by_one(folder, but=None):
    """As a program does that leaves no list of the repository's files."""
    for path in folder.rglob("*"):
        if path.is_file() and (name := path.relative_to(folder).as_posix()) != but:
            hf_hub_download(NAME, name)


@pytest.mark.parametrize("kind", PARTS)
def test_a_first_load_makes_one_api_call_and_leaves_the_branch_known(hub, kind):
    hub.publish(kind)
    assert hub.loads(kind)
    assert [request for request in hub.asked if "/api/models" in request] == [API]
    assert all(f"/resolve/{COMMIT}/" in request for request in hub.asked if "/resolve/" in request)
    hub.go_offline()
    assert COMMIT in hf_hub_download(NAME, "tokenizer.json")
    assert hub.loads(kind)


def token_ids(tokenizer):
    return tokenizer.bos_token_id, tokenizer.pad_token_id, list(tokenizer.eos_token_ids)


@pytest.mark.parametrize("kind", PARTS)
def test_a_tokenizer_needs_no_weights_and_has_its_models_ids(hub, made, kind):
    hub.publish(kind)
    ids = token_ids(og.Tokenizer(NAME))
    assert not [name for name in hub.sent if ".onnx" in name or name.endswith(".safetensors")]
    hub.asked.clear()
    assert (token_ids(og.Tokenizer(NAME)), hub.asked) == (ids, [])
    if kind != "embedder":
        assert ids == token_ids(og.Model(made[kind][0], threads=1, tuned=False))
    assert hub.loads(kind)


def test_a_graph_with_only_a_tokenizer_json_has_one_end_token(hub):
    folder = hub.publish("export")
    for path in folder.glob("*.json"):
        if path.name != "tokenizer.json":
            path.unlink()
    ends = og.Model(folder, threads=1, tuned=False).eos_token_ids
    assert ends
    assert [list(og.Tokenizer(source).eos_token_ids) for source in (folder, NAME)] == [ends, ends]


@pytest.mark.parametrize("fetcher", ["snapshot", "one by one"])
@pytest.mark.parametrize(("kind", "missing"), [(kind, name) for kind, names in PARTS.items() for name in names])
def test_a_partial_snapshot_does_not_load_until_it_is_completed(hub, kind, missing, fetcher):
    folder = hub.publish(kind)
    assert (folder / missing).is_file()
    snapshot_download(NAME, ignore_patterns=missing) if fetcher == "snapshot" else fetch_one_by_one(folder, missing)
    for where in (API, missing):
        hub.faults = [Fault(where, 429)]
        with pytest.raises(og.ModelError, match=r"limiting the rate of requests \(429\)"):
            hub.loads(kind)
    assert kind == "embedder" or not is_present(NAME)  # That is asked only of models that generate.
    hub.faults = [Fault(API, 429, times=1)]
    assert hub.loads(kind)


@pytest.mark.parametrize("fetcher", ["snapshot", "one by one"])
def test_a_partial_snapshot_does_not_load_offline(hub, fetcher):
    folder, missing = hub.publish("checkpoint"), "generation_config.json"
    snapshot_download(NAME, ignore_patterns=missing) if fetcher == "snapshot" else fetch_one_by_one(folder, missing)
    hub.go_offline()
    with pytest.raises(og.ModelError, match=f"offline mode is on.*lacks {missing}"):
        og.Model(NAME)


def test_a_partial_tokenizer_does_not_load(hub, made):
    hub.publish("export")
    snapshot_download(NAME, ignore_patterns="chat_template.jinja")
    hub.go_offline()
    with pytest.raises(og.ModelError, match=r"offline mode is on.*lacks chat_template\.jinja"):
        og.Config(made["export"][0], tokenizer=NAME)


@pytest.mark.parametrize("kind", PARTS)
def test_what_another_program_fetched_whole_loads_offline(hub, kind):
    hub.publish(kind)
    snapshot_download(NAME)
    hub.go_offline()
    assert hub.loads(kind)


def test_a_file_that_another_program_found_absent_is_not_missed(hub):
    folder = hub.publish("export")
    (folder / "generation_config.json").unlink()
    fetch_one_by_one(folder)
    with pytest.raises(RemoteEntryNotFoundError):
        hf_hub_download(NAME, "generation_config.json")
    hub.go_offline()
    assert og.Model(NAME, threads=1).eos_token_ids == og.Model(folder, threads=1).eos_token_ids


def test_a_file_that_the_hub_may_not_have_is_warned_of_offline(hub):
    fetch_one_by_one(hub.publish("embedder"), but="sentence_bert_config.json")
    hub.go_offline()
    with pytest.warns(UserWarning, match=r"has no sentence_bert_config\.json"):
        og.Encoder(NAME, threads=1)


def test_a_template_in_the_tokenizers_config_needs_no_file_of_its_own(hub, recwarn):
    (hub.publish("export") / "chat_template.jinja").unlink()
    fetch_one_by_one(hub.root / NAME)
    hub.faults = [Fault(API, 503)]
    assert og.Tokenizer(og.Config(NAME)).apply_chat_template([{"role": "user", "content": "Hi"}])
    assert not [warning for warning in recwarn if warning.category is UserWarning]


def test_a_failed_update_leaves_the_branch_on_the_whole_commit(hub):
    hub.publish("export")
    whole = snapshot_download(NAME)
    hub.commit, hub.faults = "f" * 40, [Fault("model.onnx", 503)]
    with pytest.raises(og.ModelError, match=r"it is failing \(503\)"):
        og.Config(NAME)
    hub.go_offline()
    assert snapshot_download(NAME) == whole
    assert hub.loads("export")


@pytest.mark.parametrize(
    ("fault", "waits"),
    [
        (Fault(API, 429, {"Retry-After": 7}, times=2), [7, 7]),
        (Fault(API, 429, {"RateLimit": '"api";r=0;t=11'}, times=1), [11]),
        (Fault(API, 503, {"Retry-After": formatdate(0, usegmt=True)}, times=1), [0]),
        (Fault(API, 503, {"Retry-After": "soon"}, times=3), [0.5, 1, 2]),
        (Fault(API, DROP, times=1), [0.5]),
        (Fault(f"HEAD /{NAME}/resolve/{COMMIT}/model.onnx", 429, {"Retry-After": 9}, times=1), [9]),
        (Fault(f"GET /{NAME}/resolve/{COMMIT}/tokenizer.json", 502, times=1), [0.5]),
    ],
)
def test_a_passing_fault_is_waited_out(hub, fault, waits):
    hub.publish("export")
    hub.faults = [fault]
    assert hub.loads("export")
    assert (hub.waits, fault.times) == (waits, 0)


@pytest.mark.parametrize("method", ["HEAD", "GET"])
def test_a_download_survives_a_dropped_connection(hub, method):
    hub.publish("export")
    hub.faults = [fault := Fault(f"{method} /{NAME}/resolve/{COMMIT}/model.onnx", DROP, times=1)]
    assert (hub.loads("export"), fault.times) == (True, 0)


@pytest.mark.parametrize("where", [API, "model.onnx"])
@pytest.mark.parametrize(("seconds", "waits"), [(3600, []), (25, [25, 25]), (1, [1] * 4)])
def test_the_waiting_has_a_bound(hub, where, seconds, waits):
    hub.publish("export")
    hub.faults = [Fault(where, 429, {"Retry-After": seconds})]
    with pytest.raises(og.ModelError, match=f"429.*try again in {seconds} s"):
        og.Config(NAME)
    assert hub.waits == waits


@pytest.mark.parametrize("has_config", [False, True])
@pytest.mark.parametrize(
    ("fault", "token", "cause"),
    [
        (Fault(API, 401, {"X-Error-Message": "Invalid username or password."}), None, "no repository owner/name"),
        (Fault(API, 404, {"X-Error-Code": "RepoNotFound"}), "hf_x", "no repository owner/name"),
        (Fault(API, 401, {"X-Error-Message": "Invalid credentials in Authorization header"}), "hf_x", "your token"),
        (Fault("/resolve/", 401, {"X-Error-Code": "GatedRepo"}), None, "gated.*terms at http.*/owner/name.*log in"),
        (Fault("/resolve/", 403, {"X-Error-Code": "GatedRepo"}), "hf_x", "gated.*terms at http.*approved"),
        (Fault("/resolve/", 403, {"X-Error-Message": "Needs a scope"}), "hf_x", "refused.*403.*Needs a scope"),
    ],
)
def test_a_refusal_names_its_cause_and_is_not_repeated(hub, monkeypatch, fault, token, cause, has_config):
    hub.publish("checkpoint")
    if has_config:
        hf_hub_download(NAME, "config.json")
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    hub.faults = [fault]
    with pytest.raises(og.ModelError, match=cause):
        og.Config(NAME)
    assert hub.waits == []


def test_a_wrong_revision_or_subfolder_is_named(hub):
    hub.publish("embedder")
    with pytest.raises(og.ModelError, match="no branch, tag or commit named v2"):
        og.Encoder(f"{NAME}@v2")
    with pytest.raises(og.ModelError, match="no subfolder cpu; it has 1_Pooling, 2_Dense, onnx"):
        og.Encoder(f"{NAME}/cpu")
    assert hub.loads("embedder", f"{NAME}@v1")
    assert COMMIT in hf_hub_download(NAME, "config.json", revision="v1", local_files_only=True)


def test_no_network_is_named_and_not_waited_for(hub):
    hub.publish("checkpoint")
    hf_hub_download(NAME, "config.json")
    hub.shutdown()
    hub.server_close()
    with pytest.raises(og.ModelError, match=f"the connection to {hub.url} failed"):
        og.Config(NAME)
    assert hub.waits == []


@needs_file_size_limit
def test_a_disk_that_takes_no_more_is_named(hub):
    size = (hub.publish("converted") / "model.onnx.data").stat().st_size
    with (
        full_disk(size - 1),
        pytest.raises(og.ModelError, match=r"its cache .*hub cannot be written \(File too large\)"),
    ):
        og.Config(NAME)
    assert hub.loads("converted")


def test_shards_are_those_that_the_index_names(hub):
    folder = hub.publish("checkpoint")
    index = folder / "model.safetensors.index.json"
    for number, name in enumerate(set(json.loads(index.read_text())["weight_map"].values())):
        shutil.copy(folder / name, folder / f"part[{number}].safetensors")
        index.write_text(index.read_text().replace(name, f"part[{number}].safetensors"), encoding="utf-8")
    assert hub.loads("checkpoint")
    fetched = {Path(name).name for name in hub.sent if name.endswith(".safetensors")}
    assert fetched == {"part[0].safetensors", "part[1].safetensors"}
