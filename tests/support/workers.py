"""A pytest plugin: with no test named, the suite runs in a process for each core. `-n N` overrides that."""

import os

import pytest

MAX_WORKERS = 8  # Each one collects every test and makes the shared models for itself.


@pytest.hookimpl(wrapper=True)  # To come before pytest-xdist reads its options.
def pytest_cmdline_main(config):
    if config.pluginmanager.has_plugin("xdist") and not hasattr(config, "workerinput"):
        options = config.option
        if options.numprocesses is None and config.args_source is pytest.Config.ArgsSource.TESTPATHS:
            options.numprocesses, options.maxprocesses = "auto", options.maxprocesses or MAX_WORKERS
        if options.numprocesses:
            # Neighbouring tests share fixtures, and this scheduler keeps them together.
            options.dist = "worksteal" if options.dist == "no" else options.dist
            # Idle BLAS threads spin, on the other workers' cores.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return (yield)
