"""`Completion`: the result of one generation."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from ortgen.chat.events import ToolCall

Finish = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class Completion:
    """Generated text, and what it cost."""

    text: str
    finish_reason: Finish
    """"stop" at the model's end token or a stop string, "length" at a token limit, "tool_calls" after whole calls."""
    tokens_in: int
    tokens_out: int
    """The tokens generated, a stop string's among them. The end token and the markup of calls are not counted."""
    tokens_per_s: float
    """`tokens_out` over the whole latency."""
    latency_ms: float
    """From the request to its last token. Loading the model is not counted."""
    first_token_ms: float
    tokens_cached: int
    """The prompt tokens that an earlier request had already computed."""
    tokens: tuple[int, ...] = field(repr=False)
    """The ids of the prompt and of the generated tokens."""
    logits: npt.NDArray[np.float32] | None = field(default=None, repr=False, compare=False)
    """On request, [len(tokens), vocabulary]: row i scores the token that follows tokens[i]."""
    reasoning: str = ""
    """What the model thought before it answered. It is not part of `text`."""
    tool_calls: tuple[ToolCall, ...] = ()
    tokens_reasoning: int = 0
    """Those of `tokens_out` that went on reasoning."""

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the next message of its conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        for call in self.tool_calls:
            function = {"name": call.name, "arguments": call.arguments}
            message.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
        return message
