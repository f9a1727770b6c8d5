"""Runs onnxruntime-genai's model builder in a process of its own."""

import contextlib
import functools
import multiprocessing
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor

from support.checkpoints import make_checkpoint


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
    for source, output, precision, provider, options in jobs:
        folders = ["-i", str(source), "-o", str(output), "-c", str(root / "scratch")]
        arguments = [*folders, "-p", precision, "-e", provider, "--extra_options", "hf_token=false", *options]
        _process().submit(_build, root, arguments).result()


@functools.cache
def _process():
    """One for the whole session: the builder takes seconds to import, and changes `sys.path`."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _build(folder, arguments):
    sys.argv = ["builder", *arguments]
    with contextlib.chdir(folder):
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
