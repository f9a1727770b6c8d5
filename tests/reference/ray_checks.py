"""Ray Serve and Ray Data, on a Ray instance of their own. test_ray.py runs these, cut off from the network."""

import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import openai
import pytest

import ortgen as og
from support.server import Endpoint, make_served_model, wait_until

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:ray")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(make_served_model(tmp_path_factory.mktemp("ray")))


@pytest.fixture(scope="module")
def pipeline(model):
    return og.Pipeline(model, threads=1)


@pytest.fixture(scope="module")
def loopback():
    """A new network namespace begins with it down."""
    assert len(Path("/proc/net/route").read_text().splitlines()) <= 1, "this has a network: run test_ray.py instead"
    set_flags, up = 0x8914, 1  # SIOCSIFFLAGS, IFF_UP
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


@pytest.fixture(scope="module")
def ray(loopback):
    # A short path, because Ray's sockets go under it.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, pytest.MonkeyPatch.context() as patch:
        # Without this file in the home folder, Ray asks the clouds' metadata services, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        # On Linux too, this keeps Ray on loopback and stops it looking for a route to the internet.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # Ray gives its workers a low priority, so other checks starve them, and it kills a proxy that starts slowly.
        patch.setenv("RAY_worker_niceness", "0")
        patch.setenv("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "60")
        import ray  # only now, since importing it reads those settings

        context = ray.init(
            "local",
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=200 << 20,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=home,
        )
        patch.setenv("RAY_ADDRESS", context.address_info["gcs_address"])
        yield ray
        ray.shutdown()


def replica_pids(ray):
    actors = ray._private.state.actors().values()
    return {a["Pid"] for a in actors if a["State"] == "ALIVE" and a["ActorClassName"].startswith("ServeReplica")}


def test_two_replicas_serve_the_api_and_outlive_a_kill(ray, model, pipeline):
    from ray import serve

    from ortgen.server.ray_serve import build_app

    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Endpoint(probe.getsockname()[1], key="secret")
    messages = [{"role": "user", "content": "Hello"}]
    expected = pipeline.complete(messages, max_new_tokens=20).text

    def ask(client):
        chunks = client.chat.completions.create(
            model="any", messages=messages, temperature=0, max_tokens=20, stream=True
        )
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    serve.start(http_options={"host": "127.0.0.1", "port": server.port})
    try:
        serve.run(build_app({"model": model, "replicas": "2", "threads": "1", "api_key": "secret"}))
        assert [ask(server.client) for _ in range(4)] == [expected] * 4
        with pytest.raises(openai.AuthenticationError):
            ask(server.client.with_options(api_key="wrong"))

        # Each scrape reaches one replica, so this polls until it meets the one that had the request.
        connection = server.send("POST", "/generate", {"max_tokens": 60_000, "min_tokens": 60_000})
        connection.getresponse().read(100)
        connection.close()
        wait_until(lambda: server.metric('generations_total{outcome="cancelled"}') == 1)

        victim, _ = replica_pids(ray)
        os.kill(victim, signal.SIGKILL)
        patient = server.client.with_options(max_retries=2)  # the client's default
        assert [ask(patient) for _ in range(8)] == [expected] * 8
    finally:
        serve.shutdown()


def test_the_data_callable(ray, model, pipeline):
    from ortgen.tasks.ray_data import Completer

    rows = [{"messages": [{"role": "user", "content": f"Hello {i}"}], "i": i} for i in range(5)]
    rows.append({"messages": [], "i": 5})
    dataset = ray.data.from_items(rows, override_num_blocks=2).map_batches(
        Completer,
        fn_constructor_args=(model, {"max_new_tokens": 5}),
        fn_constructor_kwargs={"threads": 1},
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    *good, bad = sorted(dataset.take_all(), key=lambda row: row["i"])
    assert [(row["text"], row["error"]) for row in good] == [
        (pipeline.complete(row["messages"], max_new_tokens=5).text, "") for row in rows[:5]
    ]
    assert bad["error"]


def test_batch_on_ray_writes_what_it_writes_alone(ray, model, tmp_path):
    lines = [json.dumps({"id": i, "prompt": f"Hello {i}"}).encode() for i in range(70)]
    (tmp_path / "in.jsonl").write_bytes(b"\n".join([*lines, b'{"prompt": "caf\xe9"}']))
    command = [sys.executable, "-m", "ortgen", "batch", model, "in.jsonl", "-n", "5", "--threads", "1", "-o"]
    for arguments in (["alone.jsonl"], ["ray.jsonl", "--ray"]):
        run = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert "70 completed, 1 failed" in run.stderr
    assert (tmp_path / "ray.jsonl").read_bytes() == (tmp_path / "alone.jsonl").read_bytes()
