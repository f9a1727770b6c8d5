"""Dropping a conversation's oldest turns until it fits."""

import bisect
import itertools
from collections.abc import Callable

from ortgen.chat.request import Message


def drop_oldest(messages: list[Message], fits: Callable[[list[Message]], bool], stride: int) -> list[Message]:
    """The leading system messages and the newest turns that fit, or else the least that makes a conversation.

    Whole exchanges go first, and then the oldest calls, with their results, since the user's last message. A prompt
    with a new beginning is read again in full, so the cut moves on in steps of about `stride` bytes.
    """
    roles = [message["role"] for message in messages]
    lead = next((at for at, role in enumerate(roles) if role != "system"), len(roles))
    questions = [at for at in range(lead + 1, len(roles)) if roles[at] == "user"]
    last = questions[-1] if questions else lead
    steps = [at for at in range(last + 2, len(roles)) if roles[at - 1 : at + 1] == ["tool", "assistant"]]
    cuts = [lead, *questions, *steps]

    def kept(cut: int) -> list[Message]:
        return messages[:lead] + (messages[cut:] if cut <= last else [messages[last], *messages[cut:]])

    if fits(messages):
        return messages
    least = min(bisect.bisect_left(cuts, True, lo=1, key=lambda cut: fits(kept(cut))), len(cuts) - 1)
    sizes = (len(repr(message).encode()) for message in messages)
    strides = [offset // stride for offset in itertools.accumulate(sizes, initial=0)]
    # The exchange before the newest stays if it can, since that is likely to refer to it.
    stable = (cuts[at] for at in range(least, len(cuts) - 1) if strides[cuts[at]] > strides[cuts[at - 1]])
    return kept(next(stable, cuts[least]))
