"""The shape of one reply. The grammar holds the model to it, and the parser relies on it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ortgen.chat.formats import HERMES, NAME, ReasoningFormat, ToolFormat
from ortgen.chat.request import Guidance
from ortgen.chat.tools import Tool
from ortgen.text.control_tokens import any_of
from ortgen.text.vocabulary import Vocabulary


class SpecialTokens:
    """Finds a vocabulary's special tokens in a format's text. To a grammar and to a stream, those are not text."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        added = vocabulary.backend.get_added_tokens_decoder()
        self.spellings: dict[int, str] = {token: added[token].content for token in vocabulary.special_ids}
        self.added: dict[str, int] = {details.content: token for token, details in added.items()}
        """The ids of all the added tokens, special or not."""
        self._ids = {spelling: token for token, spelling in self.spellings.items()}
        self._pattern = re.compile(f"({any_of(self._ids)})")

    def split(self, text: str) -> list[str | int]:
        """Runs of plain text, and ids."""
        return [self._ids.get(piece, piece) for piece in self._pattern.split(text) if piece]


@dataclass(frozen=True)
class ReplyShape:
    """Reasoning, then an answer, then calls. Each may be absent."""

    special: SpecialTokens
    reasoning: ReasoningFormat | None = None
    is_thinking: bool = False
    """Whether the prompt has already opened the thought."""
    continues: bool = False
    """Whether the prompt ends in the middle of the assistant's words."""
    budget: int | None = None
    guidance: Guidance | None = None
    form: ToolFormat = HERMES
    tools: Sequence[Tool] = ()
    must_call: bool = False
    parallel: bool = False

    @property
    def answer_start(self) -> str:
        return self.reasoning.answer_start if self.reasoning else ""

    @property
    def text_may_lead(self) -> bool:
        """Whether calls may follow some text."""
        return bool(self.tools and self.form.trigger and not self.must_call and self.guidance is None)

    @property
    def heads(self) -> tuple[str, ...]:
        """The format's, but for any that could not be told from an answer in JSON."""
        is_ambiguous = self.guidance is not None and not self.must_call and not self.form.trigger
        return tuple(head for head in self.form.heads if not (is_ambiguous and head.startswith('{"')))

    @property
    def call_starts(self) -> list[str]:
        """The texts that commit the model to a call."""
        if not self.tools:
            return []
        return list(self.form.triggers) if self.form.trigger else [head.partition(NAME)[0] for head in self.heads]
