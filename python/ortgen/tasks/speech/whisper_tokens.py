"""Whisper's special tokens, as its tokenizer and generation_config.json have them."""

import re
from typing import Any

from ortgen import _core
from ortgen._errors import ArgumentError, ModelError
from ortgen.model.loaded import LoadedModel

TASKS = ("transcribe", "translate")
_ENGLISH_VOCAB_SIZE = 51864
_MAX_INITIAL_TIMESTAMP = 50  # One second.
# For a folder that lists no tokens to suppress: the symbols of captions and annotations, such as [Music].
_SYMBOLS = '"#()*+/:;<=>@[\\]^_`{|}~「」『』'
_SYMBOL_RUNS = "<< >> <<< >>> -- --- -( -[ (' (\" (( )) ((( ))) [[ ]] {{ }} ♪♪ ♪♪♪"
_MUSIC = "♩♪♫♬♭♮♯"


class WhisperTokens:
    """The ids that a prompt is made of, and the rules for what follows it."""

    def __init__(self, model: LoadedModel) -> None:
        self._id, self._tokenizer = model.id, model.load_tokenizer()
        settings = model.folder.read_json("generation_config.json", optional=True)
        self.end, self.start = self._find("endoftext"), self._find("startoftranscript")
        self.no_speech = self._find("nospeech", "nocaptions")
        self.first_timestamp = self._find("notimestamps") + 1
        self._tasks = {task: self._find(task) for task in TASKS}
        self.multilingual = bool(settings.get("is_multilingual", model.spec.vocab_size != _ENGLISH_VOCAB_SIZE))
        spell = self._tokenizer.vocabulary.backend.id_to_token
        names = {token: spell(token) or "" for token in range(self.start + 1, min(self._tasks.values()))}
        self.languages = {name[2:-2]: token for token, name in names.items() if re.fullmatch(r"<\|\w+\|>", name)}
        self.suppressed = self._suppressed(settings.get("suppress_tokens"), model.spec.vocab_size)
        self.processors = (
            _core.SuppressTokens(self.suppressed),
            _core.WhisperTimestamps(self.end, self.first_timestamp, _MAX_INITIAL_TIMESTAMP),
        )

    def check(self, language: str | None, task: str) -> None:
        """Raise ArgumentError unless the model can do this."""
        if task not in TASKS:
            raise ArgumentError(f"task must be 'transcribe' or 'translate', not {task!r}")
        if not self.multilingual and task == "translate":
            raise ArgumentError(f"{self._id} knows only English, so it cannot translate")
        known = sorted(self.languages) if self.multilingual else ["en"]
        if language is not None and language not in known:
            raise ArgumentError(f"language must be one of {self._id}'s codes ({', '.join(known)}), not {language!r}")

    def instruction(self, language: str, task: str) -> list[int]:
        """What follows the start token in a prompt."""
        return [self.languages[language], self._tasks[task]] if self.multilingual else []

    def text(self, tokens: list[int]) -> str:
        """The text of the tokens that are not special."""
        return self._tokenizer.core.decode([token for token in tokens if token < self.end])

    def _find(self, *names: str) -> int:
        for name in names:
            if (token := self._tokenizer.token_id(f"<|{name}|>")) >= 0:
                return token
        raise ModelError(f"the tokenizer of {self._id} is not Whisper's: it has no <|{names[0]}|>")

    def _suppressed(self, listed: Any, vocab_size: int) -> list[int]:
        if isinstance(listed, list):
            return [token for token in listed if type(token) is int and 0 <= token < vocab_size]
        encode = self._tokenizer.core.encode
        whole = (encode(space + symbol) for symbol in (*_SYMBOLS, *_SYMBOL_RUNS.split()) for space in ("", " "))
        # These take several tokens, or may; banning the first is enough.
        begun = (encode(text) for text in (" -", " '", *_MUSIC, *(f" {note}" for note in _MUSIC)))
        firsts = {int(ids[0]) for ids in (*(ids for ids in whole if len(ids) == 1), *begun)}
        return sorted(firsts - {int(encode(" ")[0])})
