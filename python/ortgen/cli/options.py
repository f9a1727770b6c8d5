"""The options that several commands share."""

import argparse
import importlib.util
import json
import re
from collections.abc import Callable, Collection
from typing import Any

from ortgen._errors import ArgumentError
from ortgen._extras import how_to_install
from ortgen.api.handle import wrap
from ortgen.api.model import Model
from ortgen.chat.request import EFFORTS, ChatRequest
from ortgen.chat.tools import CHOICES, read_tools
from ortgen.cli.inputs import read_input
from ortgen.loading import GENERATIVE, Kind
from ortgen.model.loaded import KV_BITS, LoadedModel
from ortgen.tasks.text.pipeline import DEFAULT_MAX_NEW_TOKENS, Pipeline, named_model
from ortgen.text.chat_template import check_template

_MODEL_HELP = "a hub name, a model folder, a checkpoint folder or a GGUF file"
PRECISION_HELP = "fp32, fp16, int8 or int4 (a checkpoint's default: int8, or fp16 on a GPU)"
TARGET_HELP = "where it is to run, here or on another machine: cpu (the default), cuda[:N], dml, webgpu or auto"
DEVICE_HELP = "cpu, cuda[:N], dml, webgpu or auto"
_GENERATION_OPTIONS = (
    "system",
    "max_new_tokens",
    "stop",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "random_seed",
    "repetition_penalty",
    "num_beams",
    "regex",
    "reasoning_effort",
    "reasoning_budget",
)


def whole_number(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    """An argparse type for an integer in a range."""

    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {most}, not {text!r}")
        return int(text)

    return parse


def add_model_arguments(parser: argparse.ArgumentParser, *, required: bool = True, text: bool = True) -> None:
    """MODEL and how to load it."""
    if required:
        parser.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    else:
        parser.add_argument("model", metavar="MODEL", nargs="?", help=f"{_MODEL_HELP} (default: $ORTGEN_MODEL)")
    group = parser.add_argument_group("loading")
    group.add_argument("--precision", help=PRECISION_HELP)
    if text:
        group.add_argument(
            "--kv-precision", choices=KV_BITS, help="the KV cache's type (default: int16, or fp32 for fp32 weights)"
        )
    group.add_argument("--device", help=DEVICE_HELP)
    group.add_argument("--threads", type=whole_number(1), metavar="N", help="default: the physical cores available")
    group.add_argument("--tokenizer", metavar="NAME", help="a folder or hub name, for a graph that comes without one")
    group.add_argument(
        "--stock", action="store_true", default=None, help="run the graph as exported, without the tuned kernels"
    )


def add_engine_arguments(parser: argparse.ArgumentParser) -> None:
    """The chat template, speculation, memory and batching."""
    group = parser.add_argument_group("conversations")
    group.add_argument("--chat-template", metavar="FILE", help="a Jinja template to use in place of the model's")
    group.add_argument(
        "--parse-special",
        action="store_true",
        default=None,
        help="read a special token that a message spells as that token, not as text",
    )
    group = parser.add_argument_group("engine")
    group.add_argument("--draft", metavar="MODEL", help="a smaller model with the same vocabulary, to guess tokens")
    group.add_argument(
        "--lookup",
        action=argparse.BooleanOptionalAction,
        help="guess tokens from earlier text (default: if every layer is tuned)",
    )
    group.add_argument("--kv-cache-mib", type=whole_number(1), metavar="N", help="the KV cache's limit (default: 2048)")
    group.add_argument(
        "--max-batch-size", type=whole_number(1), metavar="N", help="the most replies generated at once (default: 16)"
    )
    group.add_argument(
        "--pass-budget",
        type=whole_number(1),
        metavar="N",
        help="the work, in prompt tokens, that may come between two tokens of another request's reply (default: 32)",
    )


def add_generation_arguments(parser: argparse.ArgumentParser) -> None:
    """What `Pipeline.stream` takes."""
    add = parser.add_argument_group("generation", "Decoding is greedy unless a sampling option is given.").add_argument
    add("--system", metavar="TEXT", help="a system message")
    add(
        "-n",
        "--max-new-tokens",
        "--max-tokens",
        type=whole_number(1),
        default=DEFAULT_MAX_NEW_TOKENS,
        metavar="N",
        help="default: %(default)s",
    )
    add("--stop", action="append", metavar="TEXT", help="end the reply before this text; may be repeated")
    add("-t", "--temperature", type=float, metavar="X", help="sample, with logits divided by X")
    add("--top-k", type=whole_number(0), metavar="N", help="sample from the N likeliest tokens")
    add("--top-p", type=float, metavar="X", help="sample from the likeliest tokens that together have probability X")
    add("--min-p", type=float, metavar="X", help="sample from the tokens at least X times as likely as the first")
    add("--seed", dest="random_seed", type=whole_number(0, 2**63 - 1), metavar="N", help="make sampling repeatable")
    add("--repetition-penalty", type=float, metavar="X", help="above 1, discourages tokens already seen")
    add("--num-beams", type=whole_number(1), metavar="N", help="use beam search")
    add("--json-schema", metavar="SCHEMA", help="make the reply fit a JSON schema: a file, or the JSON itself")
    add("--regex", metavar="PATTERN", help="make the reply match a regular expression")
    add("--tools", metavar="FILE", help="a JSON list of the tools that the model may call")
    add("--tool-choice", metavar="CHOICE", help="auto (the default), none, required, or a tool's name")
    add("--reasoning-effort", choices=EFFORTS, help="how much a model that reasons is to think")
    add("--reasoning-budget", type=whole_number(0), metavar="N", help="the most tokens that it may think for")


def pipeline_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for Pipeline."""
    options = {name: getattr(args, name) for name in ("precision", "device", "threads", "tokenizer")}
    options["tuned"] = False if args.stock else None
    if "kv_precision" in args:
        options["kv_precision"] = args.kv_precision
    if "draft" in args:
        kv_cache_bytes = args.kv_cache_mib and args.kv_cache_mib << 20
        options |= {name: getattr(args, name) for name in ("draft", "lookup", "max_batch_size", "pass_budget")}
        options["kv_cache_bytes"] = kv_cache_bytes
        options |= conversation_options(args)
    return options


def conversation_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those of Pipeline's keywords that change a conversation's tokens, if they were given."""
    options: dict[str, Any] = {"parse_special": True} if args.parse_special else {}
    if args.chat_template is not None:
        if "chat_template_text" not in args:  # The file may be a pipe, which can be read only once.
            args.chat_template_text = _read_template(args.chat_template)
        options["chat_template"] = args.chat_template_text
    return options


def _read_template(name: str) -> str:
    text = read_input(name)
    try:
        if text.lstrip().startswith("{") and re.search(r'"chat_template"\s*:', text):
            raise ArgumentError("this is JSON; save the text of its chat_template in a file of its own")
        # Blank lines that an editor left after the last statement would end every prompt.
        return check_template(text.rstrip() if text.rstrip().endswith("%}") else text)
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None


def open_pipeline(args: argparse.Namespace) -> Pipeline:
    """The pipeline that the arguments describe, not yet loaded."""
    return Pipeline(args.model, **pipeline_options(args))


def load_model(args: argparse.Namespace, kinds: Collection[Kind] = GENERATIVE) -> Model:
    """The model alone, for a command that needs no text and so no tokenizer."""
    return wrap(Model, LoadedModel(named_model(args.model), kinds=kinds, **pipeline_options(args)))


def generation_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `Pipeline.stream`."""
    options = {name: value for name in _GENERATION_OPTIONS if (value := getattr(args, name)) is not None}
    if args.json_schema is not None:
        options["json_schema"] = _read_schema(args.json_schema)
    if args.tools is not None:
        options["tools"] = _read_tools(args.tools)
    if (choice := args.tool_choice) is not None:
        options["tool_choice"] = choice if choice in CHOICES else {"name": choice}
    return options


def _read_schema(given: str) -> dict[str, Any]:
    source, text = ("--json-schema", given) if given.lstrip().startswith("{") else (given, read_input(given))
    if not isinstance(schema := _parse_json(source, text), dict):
        raise ArgumentError(f"{source} must hold a JSON object, not {text.strip():.40}")
    return schema


def _read_tools(name: str) -> list[Any]:
    if not isinstance(tools := _parse_json(name, text := read_input(name)), list):
        raise ArgumentError(f"{name} must hold a JSON list of tools, not {text.strip():.40}")
    try:
        read_tools(ChatRequest([], tools=tools))
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None
    return tools


def _parse_json(source: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{source} is not JSON: {error}") from None


def require_extra(extra: str, *modules: str) -> None:
    """Say what to install if an optional dependency is missing."""
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise ArgumentError(f"{missing[0]} is not installed: {how_to_install(extra)}")
