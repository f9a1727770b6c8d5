"""A conversation's images. Each travels as a mark in its message's text, through all reshaping and the template."""

import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from ortgen._errors import ArgumentError
from ortgen.chat.request import ChatError, Message, Messages
from ortgen.media.image_formats import ImageFormat
from ortgen.media.images import Picture, check_count, open_picture

_SECRET = str(10**24 + secrets.randbelow(10**24))  # digits, which no filter changes
_MARK = re.compile(rf"{_SECRET}(?P<index>\d{{3}})")
_PART_TYPES = ("image", "image_url")


def user_message(text: str, images: Sequence[object] = ()) -> Message:
    """The images come first, as models were mostly trained."""
    parts = [*({"type": "image", "image": image} for image in images), {"type": "text", "text": text}]
    return {"role": "user", "content": parts if images else text}


def count_images(messages: object) -> int:
    """Of the parts that are images. Whatever is malformed counts for nothing, and is reported later."""
    listed = messages if isinstance(messages, list | tuple) else ()
    return sum(_is_image(part) for message in listed for part in _parts(message))


def lift_images(messages: Messages) -> tuple[Messages, list[Picture]]:
    """The messages with a mark in place of each image, and the images. Their pixels are not decoded."""
    pictures: list[Picture] = []

    def lift(message: Mapping[str, Any], index: int) -> Mapping[str, Any]:
        if not any(map(_is_image, parts := _parts(message))):
            return message
        text, follows_text = "", False
        for part in parts:
            if _is_image(part):
                text += f"{_SECRET}{len(pictures):03}"
                pictures.append(_open(part, f"image {len(pictures) + 1} (in message {index})"))
            elif isinstance(part, Mapping) and isinstance(part.get("text"), str):
                text += "\n" * follows_text + part["text"]
            else:
                raise ArgumentError(f"a part of message {index} must be text or an image, not {part!r:.80}")
            follows_text = not _is_image(part)
        return {**message, "content": text}

    try:
        check_count(count_images(messages))
        return [lift(message, index) for index, message in enumerate(messages)], pictures
    except ArgumentError as error:
        raise ChatError(str(error), "messages") from None


def as_parts(content: str) -> list[Message]:
    """For a template that places images itself. Each mark follows its image, so that it can be found there."""
    parts: list[Message] = []
    for at, piece in enumerate(_MARK.split(content)):
        if at % 2:
            parts += [{"type": "image"}, {"type": "text", "text": _SECRET + piece}]
        elif piece or not content:
            parts.append({"type": "text", "text": piece})
    return parts


def has_images(content: object) -> bool:
    return isinstance(content, str) and _SECRET in content


def split_at_images(text: str, pictures: Sequence[Picture], form: ImageFormat) -> tuple[list[str], list[Picture]]:
    """The images that a rendered conversation shows, and the texts before, between and after them."""
    texts, shown, start, lead = [], [], 0, ""
    for found in re.finditer(f"(?P<marker>{form.marker.pattern})?{_MARK.pattern}", text):
        texts.append(lead + text[start : found.start()])
        shown.append(pictures[int(found["index"])])
        start, lead = found.end(), "" if found["marker"] else form.separator
    return [*texts, lead + text[start:]], shown


def _parts(message: object) -> Sequence[Any]:
    content = message.get("content") if isinstance(message, Mapping) else None
    return content if isinstance(content, list | tuple) else ()


def _is_image(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") in _PART_TYPES


def _open(part: Mapping[str, Any], name: str) -> Picture:
    """transformers' messages may also say "path" or "url", and OpenAI's nest the address."""
    source = next((part[key] for key in (*_PART_TYPES, "path", "url") if part.get(key) is not None), None)
    return open_picture(source.get("url") if isinstance(source, Mapping) else source, name)
