import json
import re

import numpy as np
import pytest

import ortgen as og
from support.checkpoints import CONTEXT_LENGTH
from support.generation import make_params


def test_options_round_trip(model):
    params = make_params(model, top_k=np.int64(7), temperature=np.float32(0.5), do_sample=np.True_, max_length=20.0)
    params.set_search_options(random_seed=2**62 + 1)
    options = params.get_search_options()
    assert (options["top_k"], options["temperature"], options["max_length"]) == (7.0, 0.5, 20.0)
    assert options["do_sample"] is True
    assert options["random_seed"] == 2**62 + 1
    assert make_params(model, **options).get_search_options() == options


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("top_q", 1, "unknown option 'top_q'"),
        ("temperature", float("nan"), "finite number; got nan"),
        ("temperature", 1e300, "finite number; got 1e+300"),
        ("temperature", -1, "at least 0; got -1"),
        ("top_p", 1.5, "at most 1; got 1.5"),
        ("min_p", -0.1, "at least 0; got -0.1"),
        ("top_k", -1, "at least 0; got -1"),
        ("top_k", 2.5, "whole number"),
        ("top_k", True, "got True"),
        ("top_k", "5", "got '5'"),
        ("max_length", 10**30, "whole number"),
        ("max_length", 10**400, "finite"),
        ("repetition_penalty", 0, "got 0"),
        ("num_beams", 0, "at least 1; got 0"),
        ("do_sample", 2, "True or False; got 2"),
        ("logit_bias", {384: 1}, "384 is outside the vocabulary of 384"),
        ("logit_bias", {-1: 1}, "got -1"),
        ("logit_bias", {1: float("nan")}, "got nan"),
        ("logit_bias", [1], "must map token ids"),
    ],
)
def test_a_bad_option_is_named_and_changes_nothing(model, name, value, message):
    params = og.GeneratorParams(model)
    before = params.get_search_options()
    with pytest.raises(og.ArgumentError, match=re.escape(message)) as raised:
        params.set_search_options(min_length=3, **{name: value})
    assert name in str(raised.value)
    assert params.get_search_options() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_length": 0}, "between 1 and"),
        ({"max_length": CONTEXT_LENGTH + 1}, "512; got 513"),
        ({"num_beams": 2, "do_sample": True}, "cannot sample"),
        ({"num_beams": 2, "num_return_sequences": 3}, "at most num_beams"),
        ({"num_beams": 2, "guidance": ("regex", "a")}, "guidance needs num_beams=1"),
        ({"num_beams": 2, "speculation": {"ngram_size": 2}}, "speculation needs num_beams=1"),
    ],
)
def test_contradictions_are_refused_by_the_generator(model, options, message):
    with pytest.raises(og.ArgumentError, match=message):
        og.Generator(model, make_params(model, **options))


def test_defaults_come_from_the_config(tiny_fp32):
    def params_with(**search):
        config = og.Config(tiny_fp32)
        config.overlay(json.dumps({"search": search}))
        return og.GeneratorParams(og.Model(config, threads=1))

    with pytest.warns(UserWarning, match="search.novelty"):
        options = params_with(top_k=3, max_length=0, novelty=1).get_search_options()
    assert (options["top_k"], options["max_length"]) == (3, CONTEXT_LENGTH)
    with pytest.raises(og.ModelError, match="config, top_p must be at most 1"):
        params_with(top_p=2)
