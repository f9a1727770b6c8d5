"""The tables in docs/migrating.md, against the installed onnxruntime-genai."""

import enum
import inspect
import json
import re
from pathlib import Path

import numpy as np
import onnxruntime_genai as genai
import pytest

import ortgen

PAGE = Path(__file__).parents[2] / "docs/migrating.md"
ROW = re.compile(r"^\| (`.+`) \| (works|differs|raises) \|(.*)\|$", re.MULTILINE)


def documented():
    """(name, status, note) for each name in the tables."""
    for cell, status, note in ROW.findall(PAGE.read_text()):
        names = re.findall("`(.+?)`", cell)
        owner = names[0].partition(".")[0]
        yield from ((owner + name if name.startswith(".") else name, status, note.strip()) for name in names)


def public_names():
    yield from ("__version__", "__commit__", "__id__")
    for name, value in vars(genai).items():
        if not name.startswith("_") and not inspect.ismodule(value):
            yield name
            if inspect.isclass(value):
                yield from (f"{name}.{member}" for member in dir(value) if not member.startswith("_"))


def find(module, name):
    """What `name` refers to, or None. A field that only instances have gives its type."""
    owner, _, member = name.partition(".")
    value = getattr(module, owner, None)
    if value is None or not member:
        return value
    if issubclass(value, enum.Enum) and member in ("name", "value"):
        return type(getattr(value.NONE, member))
    return getattr(value, member, inspect.get_annotations(value).get(member))


def keywords(function):
    """The names of the parameters. pybind11 has them only in the docstring, where unnamed ones are arg0, arg1..."""
    if inspect.isfunction(function) or inspect.ismethod(function):
        return set(inspect.signature(function).parameters)
    return set(re.findall(r"\b(?!self|arg\d)(\w+): ", (function.__doc__ or "").partition("\n")[0]))


def test_each_public_name_is_listed_once():
    assert sorted(name for name, _, _ in documented()) == sorted(public_names())


def test_every_public_name_exists():
    assert [name for name in public_names() if find(ortgen, name) is None] == []


def test_what_is_said_not_to_work_says_why():
    names = [name for name, status, _ in documented() if status == "raises"]
    assert "MtpGenerator" in names
    for name in names:
        call = find(ortgen, name)
        with pytest.raises(ortgen.ModelError, match="ortgen does not"):
            call(*[None] * len(inspect.signature(call).parameters))


def test_each_difference_is_described():
    assert [name for name, status, note in documented() if status != "works" and not note] == []


def test_keywords_and_enum_values_are_upstreams():
    for name in public_names():
        theirs, ours = find(genai, name), find(ortgen, name)
        if isinstance(ours, enum.Enum):
            assert ours.value == theirs.value, name
        elif inspect.isroutine(theirs):
            assert callable(ours) or name in ("Tensor.shape", "Tensor.data"), name  # Attributes of an array.
            assert keywords(theirs) <= keywords(ours), name


def start(og, model, **options):
    params = og.GeneratorParams(model)
    params.set_search_options(**options)
    return og.Generator(model, params)


STRICTER = {
    "a fractional id": lambda og, model: start(og, model).append_tokens(np.array([5.5, 6.0])),
    "a value out of range": lambda og, model: start(og, model, repetition_penalty=0.0),
    "a misspelt input": lambda og, model: start(og, model).set_model_input("bais", np.zeros(1)),
    "a misspelt option": lambda og, model: start(og, model).set_runtime_option("terminate", "1"),
    "two rows as one text": lambda og, model: og.Tokenizer(model).decode([[70], [71]]),
    "an unknown id": lambda og, model: og.Tokenizer(model).decode([70, 9999]),
    "no messages": lambda og, model: og.Tokenizer(model).apply_chat_template("[]"),
}


@pytest.mark.parametrize("call", STRICTER.values(), ids=STRICTER)
def test_what_is_said_to_raise_raises_only_here(tiny_fp32, call):
    call(genai, genai.Model(str(tiny_fp32)))
    with pytest.raises(ortgen.ArgumentError):
        call(ortgen, ortgen.Model(tiny_fp32, threads=1))


def test_an_engines_conversation_has_the_same_events(tiny_fp32):
    def events(og):
        engine = og.Engine(og.Model(str(tiny_fp32)))
        request, buffer = engine.create_request(), engine.create_event_buffer(8)
        options = og.TurnOptions(request)
        options.set_max_generated_tokens(2)
        for prompt, then in [([5, 6, 7], ""), ([9, 10], "rewind"), ([12], "cancel"), ([11], "")]:
            turn = request.begin_turn(np.array(prompt, np.int32), options)
            yield then == "cancel" and request.cancel_turn(turn)
            while engine.has_pending_requests():
                yield from [(e.turn_id, e.token, int(e.flags), e.finish_reason.name) for e in engine.run(buffer)]
            if then == "rewind":
                request.rewind_to_start_of_turn(turn)

    assert list(events(ortgen)) == list(events(genai))


def test_template_options_mean_the_same(tiny_fp32):
    def prompts(og):
        tokenizer, messages = og.Tokenizer(str(tiny_fp32)), json.dumps([{"role": "user", "content": "hi"}])
        yield tokenizer.apply_chat_template(messages=messages, template_str="", tools="")
        for variables in ({"x": "a"}, {"y": 2, "messages": []}, {}):
            tokenizer.update_options(chat_template_kwargs=json.dumps(variables))
            yield tokenizer.apply_chat_template(messages, template_str="{{ x }}|{{ y }}|{{ messages | length }}")

    assert list(prompts(ortgen)) == list(prompts(genai))
