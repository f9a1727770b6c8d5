"""A real `ortgen serve` process on loopback."""

import contextlib
import http.client
import json
import re
import subprocess
import sys
import time

import openai

from ortgen.convert import convert
from support.checkpoints import make_checkpoint

LONG_CONTEXT = 65536
TOOL_CALL_ID = 0


def make_served_model(folder):
    """The tiny model with room for a reply that outlasts any test, and with `<tool_call>` as one token."""
    checkpoint = make_checkpoint(folder / "checkpoint", max_position_embeddings=LONG_CONTEXT)
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text().replace("<|endoftext|>", "<tool_call>"))
    tokenizer["added_tokens"][TOOL_CALL_ID]["special"] = False
    (checkpoint / "tokenizer.json").write_text(json.dumps(tokenizer))
    convert(checkpoint, folder / "model", precision="fp32", progress=False)
    return folder / "model"


def wait_until(condition, seconds=60):
    """Poll until `condition()` is true. The deadline only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


class Endpoint:
    """Talks to a server through the `openai` client, or in plain HTTP."""

    def __init__(self, port, key=None):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or "unused", max_retries=0)

    def send(self, method, path, body=None, headers=None):
        """The open connection, with the request sent."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, data, self.headers if headers is None else headers)
        return connection

    def fetch(self, method, path, body=None, headers=None):
        """The status and the text of a reply."""
        with contextlib.closing(self.send(method, path, body, headers)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name):
        """One sample of /metrics, named without its prefix."""
        return float(re.search(rf"^ortgen_{re.escape(name)} (\S+)$", self.fetch("GET", "/metrics")[1], re.M)[1])


@contextlib.contextmanager
def serve(model, *options, key=None):
    """Yields an Endpoint that also has the `process`. The server must have had nothing to complain of."""
    command = [sys.executable, "-m", "ortgen", "serve", model, "--port", "0", "--threads", "1", *options]
    with subprocess.Popen(
        [*command, *(["--api-key", key] if key else [])], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            greeting = process.stderr.readline()
            port = re.search(r"http://127\.0\.0\.1:(\d+)", greeting)
            assert port, greeting + process.stderr.read()
            endpoint = Endpoint(int(port[1]), key)
            endpoint.process = process
            with endpoint.client:
                yield endpoint
            process.terminate()
            complaints = process.communicate(timeout=60)[1]
            assert (complaints, process.returncode) == ("", 0), f"status {process.returncode}: {complaints}"
        finally:
            process.kill()
