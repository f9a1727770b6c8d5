import subprocess
import sys

import pytest

import ortgen as og
from ortgen.cli import main
from support.system import WINDOWS, limit_file_size


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, with `stdin` as a file, and returns its status, stdout and stderr."""

    def run(*arguments, stdin=b""):
        (tmp_path / "stdin").write_bytes(stdin)
        with (tmp_path / "stdin").open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            try:
                status = main([str(argument) for argument in arguments])
            except SystemExit as exit:
                status = exit.code
        return status, *capsys.readouterr()

    monkeypatch.delenv("ORTGEN_MODEL", raising=False)
    monkeypatch.setenv("ONNXRUNTIME_INTRA_OP_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def cli_on_full_disk(cli):
    """Runs a command line in a process whose files cannot grow beyond `room` bytes. Returns its status and stderr."""
    if WINDOWS:
        pytest.skip("needs RLIMIT_FSIZE")

    def run(room, *arguments, stdin=b""):
        result = subprocess.run(
            [sys.executable, "-B", "-m", "ortgen", *map(str, arguments)],
            preexec_fn=lambda: limit_file_size(room),
            input=stdin,
            capture_output=True,
        )
        return result.returncode, result.stderr.decode()

    return run


@pytest.fixture(scope="session")
def pipeline(tiny_fp32):
    return og.Pipeline(tiny_fp32, threads=1)
