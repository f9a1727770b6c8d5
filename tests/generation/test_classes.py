"""Misuses of the public classes that pybind11, left to itself, answers with a crash."""

import copy
import gc
import inspect
import pickle

import pytest

import ortgen as og
from ortgen import _core
from support.generation import begin, drain, greedy, tokens_of

WRAPPERS = [og.Adapters, og.Generator, og.GeneratorParams, og.Model, og.Tokenizer]
EXPORTED = [value for value in vars(og).values() if isinstance(value, type(_core.Model))]


def members(cls):
    """Its methods and property getters."""
    for name, value in vars(cls).items():
        if isinstance(value, property):
            yield value.fget
        elif inspect.isroutine(value) and not name.startswith("_"):
            yield getattr(cls, name)


@pytest.mark.parametrize("cls", WRAPPERS)
def test_self_must_be_a_whole_object(cls):
    for member in members(cls):
        for blank in (None, cls.__new__(cls)):
            with pytest.raises((TypeError, AttributeError, og.ArgumentError)):
                member(blank)


@pytest.mark.parametrize("cls", EXPORTED)
def test_a_class_that_is_exported_as_it_is_has_no_blank_objects(cls):
    for make in (cls, lambda: cls.__new__(cls), lambda: type("Child", (cls,), {})):
        with pytest.raises(TypeError):
            make()
    for member in members(cls):
        with pytest.raises(TypeError):
            member(None)


def test_a_subclass_that_uses_itself_before_init():
    class Eager(og.Model):
        def __init__(self):
            assert self.vocab_size

    with pytest.raises(og.ArgumentError, match="__init__ has not finished"):
        Eager()


def test_pickling_and_copying_raise(int4):
    params, tokenizer = og.GeneratorParams(int4), og.Tokenizer(int4)
    generator = og.Generator(int4, params)
    for value in (int4, params, tokenizer, tokenizer.create_stream(), generator, generator.device_tokens()):
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            with pytest.raises(TypeError, match="cannot pickle"):
                pickle.dumps(value, protocol)
        with pytest.raises(TypeError, match="cannot pickle"):
            copy.copy(value)


def test_a_copy_of_an_engine_or_a_request_stands_for_the_same(int4):
    engine = og.Engine(int4)
    twin, request = copy.copy(engine), copy.copy(engine.create_request())
    gc.collect()
    twin.create_request()  # This closes the requests that no one holds.
    begin(twin, [5, 6], 4, request=request)
    assert twin is not engine
    assert tokens_of(drain(engine), request) == greedy(int4, [5, 6], 4)
