"""Runs ray_checks.py in a network namespace: Ray Serve's replicas listen on every interface, whatever they are told."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--map-root-user", "--net"]


def test_ray():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("cannot make a network namespace here")
    command = [
        *ISOLATED,
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--durations=4",
        Path(__file__).with_name("ray_checks.py"),
    ]
    assert subprocess.run(command, check=False).returncode == 0
