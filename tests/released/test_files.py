"""What each release left on users' disks still works. tests/fixtures/make_released_files.py wrote it."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import ortgen as og
from ortgen.convert import CONVERTER_VERSION
from support.generation import continuation
from support.peft import write_peft

RELEASES = sorted((Path(__file__).parents[1] / "fixtures" / "released").iterdir())
COMPLETE = """
import json, sys
import ortgen as og
for name, cases in json.load(open("expected.json")).items():
    pipeline = og.Pipeline(name, threads=1)
    assert pipeline.available(), name
    print(json.dumps([pipeline.complete(case["prompt"], max_new_tokens=4).text for case in cases]))
"""


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def home(request, tmp_path):
    """A copy of a release's files that serves as both XDG_CACHE_HOME and HF_HOME. It holds no checkpoint to convert."""
    home = shutil.copytree(request.param, tmp_path / "home")
    [pointer] = (home / "cache").rename(home / "ortgen").rglob("snapshot.json")
    pointer.write_text(pointer.read_text(encoding="utf-8").replace("$HF_HOME", home.as_posix()), encoding="utf-8")
    manifest = json.loads(pointer.with_name("ortgen_cache.json").read_text(encoding="utf-8"))
    manifest["files"][pointer.name] = pointer.stat().st_size
    pointer.with_name("ortgen_cache.json").write_text(json.dumps(manifest))

    snapshot = shutil.copytree(home / "converted", Path(json.loads(pointer.read_text(encoding="utf-8"))["folder"]))
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs" / "main").write_text(snapshot.name, encoding="utf-8")
    return home


@pytest.fixture
def expected(home):
    return json.loads((home / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture
def empty_hub():
    """A hub on loopback that has no models, and lists the paths that it was `asked` for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.asked.append(self.path.partition("?")[0])
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def python(home, *arguments, **variables):
    """In a new process, as the hub's client reads its settings on import."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    environment |= {"XDG_CACHE_HOME": str(home), "HF_HOME": str(home), "HF_HUB_OFFLINE": "1"} | variables
    result = subprocess.run([sys.executable, *arguments], cwd=home, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("tuned", [True, False])
def test_a_converted_folder_generates_the_same_tokens(home, expected, tuned):
    model = og.Model(home / "converted", precision="int4", threads=1, tuned=tuned)
    for case in expected["owner/built"]:
        assert og.Tokenizer(model).encode(case["prompt"]).tolist() == case["prompt_tokens"]
        assert continuation(model, case["prompt_tokens"], 4) == case["tokens"]


@pytest.mark.parametrize("offline", ["1", "0"], ids=["offline", "online"])
def test_cached_models_load_without_the_hub(home, expected, empty_hub, offline):
    hub = {"HF_HUB_OFFLINE": offline, "HF_ENDPOINT": f"http://127.0.0.1:{empty_hub.server_port}"}
    printed = python(home, "-c", COMPLETE, no_proxy="127.0.0.1", **hub).stdout
    texts = [[case["text"] for case in cases] for cases in expected.values()]
    assert [json.loads(line) for line in printed.splitlines()] == texts
    # Online, an older conversion is due to be made again. It still serves when the hub cannot give the checkpoint.
    record = json.loads((home / "converted" / "ortgen_conversion.json").read_text(encoding="utf-8"))
    if offline == "0" and record["converter_version"] < CONVERTER_VERSION:
        assert {path.split("/")[4] for path in empty_hub.asked if "/owner/" in path} == {"checkpoint"}
    else:
        assert empty_hub.asked == []


def test_an_adapter_on_a_converted_folder_asks_for_a_new_conversion(home, tiny_checkpoint):
    adapter = write_peft(home / "adapter", tiny_checkpoint, base_model_name_or_path=str(home / "converted"))
    with pytest.raises(og.ModelError, match="Convert the checkpoint with this version"):
        og.Model(adapter, threads=1)


def test_a_batch_resumes(home, expected):
    output = home / "batch" / "output.jsonl"
    third, first, _cut_short = output.read_bytes().split(b"\n")
    command = ["batch", "owner/checkpoint", "batch/input.jsonl", "-o", output, "--max-new-tokens=4", "--threads=1"]
    assert "Resuming: 2 of 4" in python(home, "-m", "ortgen", *command).stderr
    lines = output.read_bytes().splitlines()
    assert lines[0::2] == [first, third]
    assert [json.loads(line)["text"] for line in lines[1::2]] == [case["text"] for case in expected["owner/checkpoint"]]
