"""How long a prompt may be."""

from dataclasses import dataclass

from ortgen._errors import PromptTooLong

_COUNTED_SOURCE_TOKENS = 50_000  # A few tenths of a second's work, so that the error can give a long text's length.


@dataclass(frozen=True)
class PromptLimit:
    """A prompt shares `tokens` with its reply, unless it is the source of a text-to-text model."""

    tokens: int
    is_source: bool = False

    @property
    def most_counted(self) -> int:
        """A text that is plainly longer than this is refused without being encoded."""
        return max(self.tokens, _COUNTED_SOURCE_TOKENS) if self.is_source else self.tokens

    def room(self, max_new_tokens: int | None) -> int:
        """The length to cut a conversation down to."""
        if self.is_source:
            return self.tokens
        return self.tokens - max(1, min(max_new_tokens or self.tokens, self.tokens // 4))

    def check(self, length: int) -> None:
        """Raise PromptTooLong for a prompt of too many tokens."""
        if length > (self.tokens if self.is_source else self.tokens - 1):
            raise self.refusal(length)

    def refusal(self, length: int | None = None) -> PromptTooLong:
        """The error for a prompt of that length, or for one that was not counted."""
        found = length or f"over {self.most_counted}"
        if self.is_source:
            return PromptTooLong(f"the source has {found} tokens, but this model reads at most {self.tokens}")
        return PromptTooLong(f"the prompt has {found} tokens; with its reply it must fit in {self.tokens}")
