"""Runs a page's code blocks in order, in the current folder, as a reader who pasted them would.

The `python` blocks share one namespace, and each `sh` block has a bash of its own. A comment just before a block
changes that:

    <!-- not run: REASON -->   Python is only compiled, and `ortgen` command lines are only parsed.
    <!-- background -->        The block starts a server, which runs until the next such block or the end of the page.
"""

import contextlib
import http.client
import itertools
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from ortgen.cli import _parse as parse_command_line
from support.pages import code_blocks
from support.server import wait_until

# Any other label is refused, so that an example labelled `bash` or `py` cannot go unchecked.
NOT_PROGRAMS = ("text", "json", "toml", "yaml", "jinja", "lark", "cpp", "powershell")
# These install packages, delete the hub's downloads, or start Ray, which listens on every interface.
CHANGES_THE_MACHINE = re.compile(
    r"\b(pip (un)?install|apt-get|micromamba|cache remove.*hub|ray start|serve run|(import|from) ray)\b|--ray\b"
)
BASH = ["bash", "-e", "-o", "pipefail", "-c"]


def run_page(page):
    blocks, namespace = list(code_blocks(page)), {"__name__": "__main__"}
    for block in blocks:
        with _naming(page, block):
            _check(page, block)
    port = _free_port()
    with contextlib.ExitStack() as stack:
        stack.callback(namespace.clear)  # Frees the page's models.
        environment = stack.enter_context(_shell_environment())
        server = stack.enter_context(contextlib.ExitStack())
        for block in filter(is_run, blocks):
            code = _on_port(block.code, port)
            with _naming(page, block):
                if block.language == "python":
                    exec(_compile(page, block, code), namespace)
                elif block.mark == "background":
                    server.close()
                    server.enter_context(_serving(code, port, environment))
                else:
                    subprocess.run([*BASH, code], stdin=subprocess.DEVNULL, env=environment, check=True)


def is_run(block):
    return block.language in ("python", "sh") and not block.mark.startswith("not run")


def _check(page, block):
    """What can be checked without running the block."""
    assert block.language in ("python", "sh", *NOT_PROGRAMS), f"label the block python, sh or one of {NOT_PROGRAMS}"
    assert re.fullmatch(r"|background|not run: .+", block.mark, re.DOTALL), f"unknown mark {block.mark!r}"
    assert not (is_run(block) and CHANGES_THE_MACHINE.search(block.code)), "mark the block <!-- not run: REASON -->"
    if block.language == "python":
        _compile(page, block, block.code)
    elif block.language == "sh" and not is_run(block):
        subprocess.run(["bash", "-n", "-c", block.code], check=True)
        for arguments in _ortgen_arguments(block.code):
            try:
                parse_command_line(arguments)
            except SystemExit as stop:  # --help and --version exit with 0.
                assert not stop.code, f"the parser refuses `ortgen {shlex.join(arguments)}`"


def _ortgen_arguments(script):
    """The words after each `ortgen` that begins a command, up to a pipe, a redirection or the like."""
    for line in script.replace("\\\n", " ").splitlines():
        if re.search(r"\bortgen ", line):
            lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            for _, words in itertools.groupby(lexer, key=lambda word: set(word) <= set(lexer.punctuation_chars)):
                command = list(itertools.dropwhile(re.compile(r"\w+=").match, words))
                if command[:1] == ["ortgen"]:
                    yield command[1:]


def _compile(page, block, code):
    return compile("\n" * block.line + code, str(page), "exec")  # Tracebacks then show the page's own lines.


@contextlib.contextmanager
def _naming(page, block):
    try:
        yield
    except Exception as error:
        error.add_note(f"in the block at {page.name}:{block.line}")
        raise


@contextlib.contextmanager
def _shell_environment():
    """This Python's `ortgen` comes first, and an HTTP error makes curl fail."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, ".curlrc").write_text("fail\nnoproxy = 127.0.0.1\n")
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        yield os.environ | {"PATH": path, "CURL_HOME": folder}


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _on_port(code, port):
    """Moves servers and their clients off the default port, where the developer may have a server of their own."""
    default = parse_command_line(["serve"]).port
    return code.replace(f":{default}", f":{port}").replace("ortgen serve ", f"ortgen serve --port {port} ")


@contextlib.contextmanager
def _serving(script, port, environment):
    with subprocess.Popen([*BASH, script], stdin=subprocess.DEVNULL, env=environment, process_group=0) as shell:
        try:
            wait_until(lambda: shell.poll() is not None or _is_healthy(port), seconds=600)
            assert shell.poll() is None, f"the server exited with status {shell.returncode}"
            yield
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    wait_until(lambda: not _is_healthy(port))


def _is_healthy(port):
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, 60)) as client:
        client.request("GET", "/health")
        return client.getresponse().status == 200
    return False
