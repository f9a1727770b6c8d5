"""Prints the public surface of the importable ortgen, one fact a line.

    PYTHONPATH=tests python tests/released/describe_surface.py > tests/released/surface-VERSION.txt

Run it as a process of its own: it changes the log's options and puts a stand-in in the place of Ray.
"""

import argparse
import ast
import contextlib
import dataclasses
import enum
import importlib
import inspect
import os
import re
import sys
import tempfile
import textwrap
import typing
import warnings
from pathlib import Path
from unittest import mock

import pydantic

import ortgen as og
from support.checkpoints import make_checkpoint
from support.encoders import make_encoder
from support.whisper import make_whisper

DOCUMENTED_IMPORTS = ["ortgen.convert.convert", "ortgen.tasks.ray_data.Completer", "ortgen.server.ray_serve.build_app"]
# Programs are handed these, and never call their constructors.
MADE_BY_ORTGEN = {"Audios", "CompletionStream", "MultiModalProcessor", "Request", "TokenizerStream"}
MADE_BY_ORTGEN |= {"DeviceArray_float", "DeviceArray_int32"}
PROTOCOLS = {
    f"__{name}__"
    for name in ("iter", "next", "enter", "exit", "len", "contains", "getitem", "setitem", "delitem", "call", "array")
}
# Options that no getter lists, each with a valid value. One is printed only if it is accepted.
LOG_OPTIONS = {"filename": ""} | dict.fromkeys(
    [
        *("enabled", "ansi_tags", "warning", "value_stats", "generate_next_token", "append_next_tokens", "hit_eos"),
        *("hit_max_length", "model_input_values", "model_output_shapes", "model_output_values", "model_logits"),
        "ort_lib",
    ],
    False,
)
TOKENIZER_OPTIONS = {"add_special_tokens": True, "skip_special_tokens": True, "chat_template_kwargs": {}}
GUIDANCE_OPTIONS = {"json_schema": '{"type": "null"}', "regex": "a", "lark_grammar": 'start: "a"'}


def python_facts():
    sys.modules["ray"] = mock.Mock()  # Only names are read, and the test extra has no Ray.
    for path in [*(f"ortgen.{name}" for name in og.__all__), *DOCUMENTED_IMPORTS]:
        module, _, name = path.rpartition(".")
        value = getattr(importlib.import_module(module), name)
        if inspect.isclass(value):
            yield from class_facts(path, value)
        else:
            yield path + (parameters(value) if callable(value) else "")


def class_facts(path, cls):
    yield path
    for base in cls.__mro__[1:-1]:
        if getattr(og, base.__name__, None) is base:
            yield f"{path} derives from ortgen.{base.__name__}"
        elif base.__module__ in ("builtins", "collections.abc", "numpy") or base in (enum.Enum, enum.Flag):
            yield f"{path} derives from {base.__module__}.{base.__name__}"
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{name} = {member.value}" for name, member in cls.__members__.items())
        return
    if hasattr(cls, "_fields"):
        yield f"{path} unpacks as {', '.join(cls._fields)}"
    if cls.__name__ not in MADE_BY_ORTGEN and not issubclass(cls, Exception):
        is_native = not inspect.isfunction(cls.__init__) and cls.__init__.__doc__.startswith("__init__(")
        yield path + parameters(cls.__init__ if is_native else cls)
    for name in sorted(member_names(cls)):
        member = getattr(cls, name, None)
        if name in PROTOCOLS - {"__call__"} or not callable(member):
            yield f"{path}.{name}"
        else:
            yield f"{path}.{name}{parameters(member)}"
        if isinstance(member, property) and member.fset:
            yield f"{path}.{name} can be set"


def member_names(cls):
    """Methods, properties, fields and instance attributes, but not those of tuple, ndarray and the like."""
    names = {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    for base in cls.__mro__:
        if base.__module__.startswith(("ortgen", "collections.abc")):
            names |= vars(base).keys()
            for method in filter(inspect.isfunction, vars(base).values()):
                names |= attributes_set_by(method)
    return {name for name in names if not name.startswith("_") or name in PROTOCOLS}


def attributes_set_by(method):
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(method)))
    except OSError:  # A generated method, such as a dataclass's.
        return set()
    stores = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return {node.attr for node in stores if ast.unparse(node.value) == "self"}


def parameters(function):
    """Such as `(a, /, b=..., *, c)`: no `self`, no annotations, and only whether there is a default."""
    try:
        found = list(inspect.signature(function).parameters.values())
    except ValueError:
        found = pybind11_parameters(function.__doc__)
    bare = [
        inspect.Parameter(each.name, each.kind, default=each.empty if each.default is each.empty else ...)
        for each in found
        if each.name != "self"
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=...")


def pybind11_parameters(docstring):
    """pybind11 gives a signature only as a docstring's first line, where `arg0` is a parameter with no name."""
    arguments = ast.parse(f"def {docstring.splitlines()[0]}: pass").body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    text = re.sub(r"(.*\barg\d+)(?!.*/)", r"\1, /", ast.unparse(arguments))
    return list(inspect.signature(eval(f"lambda {text}: None")).parameters.values())


def option_facts(pipeline):
    params = og.GeneratorParams(pipeline.model)
    for kind, call, options in [
        ("search", params.set_search_options, params.get_search_options() | {"logit_bias": {}}),
        ("speculative", params.set_speculative_options, params.get_speculative_options() | {"draft_model": None}),
        ("log", og.set_log_options, LOG_OPTIONS),
        ("tokenizer", og.Tokenizer(pipeline.model).update_options, TOKENIZER_OPTIONS),
        ("Pipeline", lambda **option: pipeline.complete("a", max_new_tokens=1, **option), GUIDANCE_OPTIONS),
    ]:
        for name in sorted(options):
            with contextlib.suppress(og.ArgumentError):
                call(**{name: options[name]})
                yield f"{kind} option {name}"


def command_line_facts():
    from ortgen.cli import main

    stop = mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit)
    with stop as parse, contextlib.suppress(SystemExit):
        main(["--help"])
    return parser_facts("$ ortgen", parse.call_args.args[0])


def parser_facts(command, parser):
    yield command
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from parser_facts(f"{command} {name}", subparser)
            continue
        for name in action.option_strings or [f"argument {positionals.index(action) + 1}"]:
            value = (
                "" if action.nargs == 0 else " VALUE" if action.option_strings else f" {action.metavar or action.dest}"
            )
            yield f"{command} {name}{value}"
            yield from (f"{command} {name} may be {choice}" for choice in action.choices or ())
            if action.nargs in ("*", "+") or isinstance(action, argparse._AppendAction):
                yield f"{command} {name} may repeat"
            if action.required and action.nargs != "*":
                yield f"{command} requires {name}"


def http_facts(pipeline, encoder, transcriber):
    from starlette.datastructures import FormData

    from ortgen.server.app import Application
    from ortgen.server.completions import chat, plain
    from ortgen.server.routes import audio_form, embeddings, generate

    application = Application(pipeline, encoder=encoder, transcriber=transcriber)
    application.stop()
    application.join()
    warnings.filterwarnings("ignore", "Duplicate Operation ID")
    for path, methods in sorted(application.asgi.openapi()["paths"].items()):
        yield from (f"{method.upper()} {path}" for method in methods)
    # The routes parse their own bodies, so FastAPI knows nothing of these.
    yield from body_facts("POST /generate", generate.GenerateBody)
    yield from body_facts("POST /v1/chat/completions", chat.ChatBody)
    yield from body_facts("POST /v1/completions", plain.CompletionBody)
    yield from body_facts("POST /v1/embeddings", embeddings.EmbeddingBody)
    for name, values in {"file": None, **audio_form.FIELDS}.items():
        name += "[]" if name in ("timestamp_granularities", "include", "keywords", "languages") else ""
        yield f"POST /v1/audio/transcriptions {name}"
        yield from (f"POST /v1/audio/transcriptions {name} may be {value}" for value in values or ())
    for value in ("0", "0.0"):  # It raises for what it does not take.
        audio_form.read_form(FormData(temperature=value), "transcribe", vad=False)
        yield f"POST /v1/audio/transcriptions temperature may be {value}"


def body_facts(parent, annotation):
    if typing.get_origin(annotation) is typing.Literal:
        yield from (f"{parent} may be {value}" for value in typing.get_args(annotation))
    elif annotation is bool:
        yield from (f"{parent} may be {value}" for value in (False, True))
    elif inspect.isclass(annotation) and issubclass(annotation, pydantic.BaseModel):
        for attribute, field in sorted(annotation.model_fields.items()):
            names = getattr(field.validation_alias, "choices", [field.validation_alias or attribute])
            for name in names:
                yield f"{parent} {name}"
                yield from body_facts(f"{parent} {name}", field.annotation)
            if field.is_required():
                yield f"{parent} requires {names[0]}"
    else:
        for argument in typing.get_args(annotation):
            yield from body_facts(parent, argument)


def main():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        pipeline = og.Pipeline(make_checkpoint(Path(scratch, "text")), precision="fp32", threads=1)
        encoder = og.Encoder(make_encoder(Path(scratch, "encoder")), threads=1)
        transcriber = og.Transcriber(make_whisper(Path(scratch, "speech")), precision="fp32", threads=1)
        facts = [*python_facts(), *option_facts(pipeline), *command_line_facts()]
        facts += http_facts(pipeline, encoder, transcriber)
    print(*dict.fromkeys(facts), sep="\n")


if __name__ == "__main__":
    main()
