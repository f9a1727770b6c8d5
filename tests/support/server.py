"""A real `ortgen serve` process on loopback."""

import contextlib
import functools
import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import anthropic
import openai

from ortgen.convert import convert
from support.checkpoints import make_checkpoint
from support.system import terminate

LONG_CONTEXT = 65536
TOOL_CALL_ID = 0
THINKING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{{ '<think></think>' if enable_thinking is false else '<think>\\n' }}{% endif %}"
)
SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "Hello"}
ASSISTANT = {"role": "assistant", "content": "The quick"}
UNIT = {
    "type": "object",
    "properties": {"unit": {"enum": ["C", "F"]}},
    "required": ["unit"],
    "additionalProperties": False,
}


def make_served_model(folder, context=LONG_CONTEXT):
    """The tiny model with room for a reply that outlasts any test, and with `<tool_call>` as one token."""
    checkpoint = make_checkpoint(folder / "checkpoint", max_position_embeddings=context)
    tokenizer = json.loads(
        (checkpoint / "tokenizer.json").read_text(encoding="utf-8").replace("<|endoftext|>", "<tool_call>")
    )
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


def chat_reply(server, messages, **options):
    """A short, greedy chat completion."""
    options = {"temperature": 0, "max_tokens": 20} | options
    return server.client.chat.completions.create(model="any", messages=messages, **options)


class Endpoint:
    """Talks to a server through the official clients, or in plain HTTP."""

    def __init__(self, port, key=None):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or "unused", max_retries=0)

    @functools.cached_property
    def anthropic(self):
        """Anthropic's client. With a timeout of its own, it lets `max_tokens` be large."""
        return anthropic.Anthropic(base_url=self.url, api_key=self.client.api_key, max_retries=0, timeout=60)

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
def serve(model, *options, key=None, warnings=""):
    """Yields an Endpoint that also has the `process` and the path of its `log`. All that the server complained of must
    match the pattern `warnings`."""
    command = [sys.executable, "-m", "ortgen", "serve", model, "--port", "0", "--threads", "1", *options]
    command += ["--api-key", key] if key else []
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "log").open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=subprocess.PIPE, encoding="utf-8") as process,
    ):
        try:
            greeting = process.stderr.readline()
            port = re.search(r"http://127\.0\.0\.1:(\d+)", greeting)
            assert port, greeting + process.stderr.read()
            endpoint = Endpoint(int(port[1]), key)
            endpoint.process, endpoint.log = process, Path(log.name)
            with endpoint.client:
                yield endpoint
            terminate(process)
            complaints = process.communicate(timeout=60)[1]
            is_quiet = re.fullmatch(warnings, complaints)
            assert is_quiet and process.returncode == 0, f"status {process.returncode}: {complaints}"
        finally:
            process.kill()


def serve_thinking(model, folder):
    """The same, with a template that has every reply begin with a thought. It is written into `folder`."""
    (folder / "thinking.jinja").write_text(THINKING_TEMPLATE, encoding="utf-8")
    return serve(model, "--chat-template", folder / "thinking.jinja")
