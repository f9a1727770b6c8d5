"""A pytest plugin: the garbage collector leaves alone what the tests import, which it would scan again and again."""

import gc

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # Loading a model makes many times the default's 700 objects, and few are garbage.
        gc.enable()
