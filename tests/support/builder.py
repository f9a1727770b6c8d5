"""Runs onnxruntime-genai's model builder on tiny checkpoints."""

import json
import subprocess
import sys

from support.checkpoints import make_checkpoint

# One process for all: the builder takes seconds to import.
BUILD_ALL = """
import json, runpy, sys
for arguments in json.loads(sys.argv[1]):
    sys.argv = ["builder", *arguments]
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
"""


def build_all(root, builds, provider):
    """Writes `root`/name for each name: (family, architecture, config overrides, precision, the builder's options).

    Each one's checkpoint is `root`/name.in.
    """
    jobs = []
    for name, (family, architecture, overrides, precision, options) in builds.items():
        source = make_checkpoint(root / f"{name}.in", family, architectures=[f"{architecture}ForCausalLM"], **overrides)
        jobs.append((source, root / name, precision, provider, options))
    run_builder(root, jobs)
    return root


def run_builder(root, jobs):
    """Each job is (checkpoint, output folder, precision, provider, the builder's options)."""
    commands = []
    for source, output, precision, provider, options in jobs:
        folders = ["-i", str(source), "-o", str(output), "-c", str(root / "scratch")]
        commands.append([*folders, "-p", precision, "-e", provider, "--extra_options", "hf_token=false", *options])
    result = subprocess.run([sys.executable, "-c", BUILD_ALL, json.dumps(commands)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-1500:]
