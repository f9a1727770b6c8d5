"""Talk with a model. /help lists the commands, Ctrl-C stops a reply, and /bye leaves."""

import argparse
import bisect
import contextlib
import functools
import itertools
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from ortgen import _os
from ortgen._errors import ArgumentError
from ortgen.chat.pictures import user_message
from ortgen.chat.request import ChatRequest
from ortgen.cli import options, terminal
from ortgen.cli.inputs import piped_lines
from ortgen.media.images import NO_IMAGES, Picture, open_picture
from ortgen.tasks.text.pipeline import Pipeline, batcher_of
from ortgen.tasks.text.prompts import CHAT_OPTIONS, as_messages

Conversation = list[dict[str, Any]]

_HELP = (
    "/image  add an image to your next message, as in /image photo.jpg",
    "/clear  forget the conversation",
    "/help   list the commands (also /?)",
    f"/bye    leave (also /exit, /quit and {_os.END_OF_INPUT_KEY})",
    "Ctrl-C  stop a reply",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_arguments(parser, required=False)
    parser.add_argument("-q", "--quiet", action="store_true", help="do not report token counts and rates")
    options.add_generation_arguments(parser)
    options.add_engine_arguments(parser)


def main(args: argparse.Namespace) -> None:
    settings = options.generation_options(args)
    pipeline = options.open_pipeline(args)
    has_template = batcher_of(pipeline).tokenizer.chat_template() is not None
    # Given the earlier turns too, a translator would translate them again.
    stands_alone = not has_template and batcher_of(pipeline).model.spec.source is not None
    if not has_template:
        outcome = "read each message by itself" if stands_alone else "continue the text, not answer"
        terminal.note(f"ortgen: warning: {pipeline.id} has no chat template, so it will {outcome}")
    is_interactive = sys.stdin.isatty()
    conversation: Conversation = []
    pictures: list[Picture] = []  # for the next message
    for line in _typed_lines(pipeline.id) if is_interactive else piped_lines():
        if line in ("/bye", "/exit", "/quit"):
            return
        if line == "/clear":
            conversation, pictures = [], []
        elif line in ("/help", "/?"):
            for entry in _HELP:
                terminal.note(entry)
        elif line.split()[:1] == ["/image"]:
            with _reporting(is_interactive):
                pictures.append(_read_image(pipeline, line.removeprefix("/image").strip()))
        elif is_interactive and re.fullmatch("/[A-Za-z]+", line):
            terminal.note(f"{line} is not a command; /help lists them")
        elif line:
            with _reporting(is_interactive):
                message, pictures = _message(conversation, user_message(line, pictures)), []
                earlier = [] if stands_alone and message["role"] == "user" else conversation
                conversation = _fit(pipeline, [*earlier, message], settings)
                if not _unanswered(conversation):
                    _reply(pipeline, conversation, settings, quiet=args.quiet)
                if is_interactive and (calls := _unanswered(conversation)):
                    terminal.note(f"Type the result of {calls[0]['function']['name']}.", dim=True)


@contextlib.contextmanager
def _reporting(is_interactive: bool) -> Iterator[None]:
    """At a terminal, the chat goes on after a mistake or Ctrl-C."""
    try:
        yield
    except (KeyboardInterrupt, ArgumentError) as error:
        if not is_interactive:
            raise
        terminal.note(f"ortgen: error: {error}" if isinstance(error, ArgumentError) else "(stopped)")


def _read_image(pipeline: Pipeline, path: str) -> Picture:
    if not batcher_of(pipeline).model.images:
        raise ArgumentError(NO_IMAGES)
    if not path:
        raise ArgumentError("name the image's file, as in /image photo.jpg")
    with contextlib.suppress(ValueError):
        path = path if os.path.lexists(path) else _os.unquote_dropped_path(path)
    picture = open_picture(path)
    terminal.note(f"{path} ({picture.size.width} x {picture.size.height}) goes with your next message.", dim=True)
    return picture


def _unanswered(conversation: Conversation) -> list[dict[str, Any]]:
    """The calls that wait for a result."""
    results = len(list(itertools.takewhile(lambda message: message["role"] == "tool", reversed(conversation))))
    return list(conversation[-1 - results].get("tool_calls", []))[results:] if conversation else []


def _message(conversation: Conversation, typed: dict[str, Any]) -> dict[str, Any]:
    if calls := _unanswered(conversation):
        return typed | {"role": "tool", "tool_call_id": calls[0]["id"]}
    return typed


def _reply(pipeline: Pipeline, conversation: Conversation, settings: dict[str, Any], *, quiet: bool) -> None:
    """Add the model's turn, as far as it gets. The pipeline's prefix cache spares it the earlier turns."""
    pieces: list[str] = []

    def remember(stream: Iterator[str]) -> Iterator[str]:
        for piece in stream:
            pieces.append(piece)
            yield piece

    follows_results = conversation[-1]["role"] == "tool"
    if follows_results:  # A call that was forced every time would leave no turn for the answer.
        settings = settings | {"tool_choice": None}
    calling = None
    try:
        with pipeline.stream(conversation, **settings) as stream:
            terminal.write_text(remember(terminal.show_reasoning(stream.events(), quiet=quiet)))
        terminal.write_calls(stream.completion)
        calling = stream.completion.message if stream.completion.finish_reason == "tool_calls" else None
    finally:
        if calling:
            conversation.append(calling)
        elif pieces or follows_results:  # Without its result, a call would take the next line for one.
            conversation.append({"role": "assistant", "content": "".join(pieces)})
        else:
            conversation.pop()
    if not quiet:
        terminal.report(stream.completion)


def _fit(pipeline: Pipeline, conversation: Conversation, settings: dict[str, Any]) -> Conversation:
    """If a reply has no room, drop the older half of the exchanges.

    After a drop the prefix cache is of no use and the rest is read again, so one drop must last for many turns.
    """
    limit = batcher_of(pipeline).chat.limit
    room = limit.room(settings["max_new_tokens"])
    starts = [at for at, message in enumerate(conversation) if message["role"] == "user"]  # of the exchanges
    shaping = {name: settings[name] for name in CHAT_OPTIONS if name in settings}

    @functools.cache
    def length_from(exchange: int) -> int:
        messages = as_messages(conversation[starts[exchange] :], settings.get("system")) or []
        return batcher_of(pipeline).chat.count(ChatRequest(messages, **shaping))

    def first_within(length: int) -> int:
        return bisect.bisect_left(range(newest), True, key=lambda exchange: length_from(exchange) <= length)

    first, newest = 0, len(starts) - 1
    if length_from(0) > room:
        halfway = (length_from(newest) + room) // 2
        # The last exchange stays if it can, since the new message is likely to refer to it.
        first = max(first_within(room), min(first_within(halfway), newest - 1))
    limit.check(length_from(first))
    if start := starts[first]:
        terminal.note(f"ortgen: warning: the context is full, so the oldest {start} messages are forgotten")
    return conversation[start:]


def _typed_lines(name: str) -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (importing it gives input() editing and history)
    terminal.note(f"Chatting with {name}. /help lists the commands, Ctrl-C stops a reply, /bye leaves.")
    try:
        while True:
            yield input("\n>>> ").strip()
    except EOFError:
        print()
