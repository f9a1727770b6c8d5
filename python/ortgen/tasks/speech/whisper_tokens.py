"""Whisper's special tokens, as its tokenizer and generation_config.json have them."""

import codecs
import functools
import re
from collections.abc import Sequence
from typing import Any

from ortgen import _core
from ortgen._arguments import check_text, check_texts
from ortgen._errors import ArgumentError, ModelError
from ortgen.model.loaded import LoadedModel
from ortgen.tasks.speech.languages import language_code

TASKS = ("transcribe", "translate")
_ENGLISH_VOCAB_SIZE = 51864
_MOST_CHARACTERS_PER_TOKEN = 64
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
        self.no_timestamps = self._find("notimestamps")
        self.first_timestamp = self.no_timestamps + 1
        self.alignment_heads = settings.get("alignment_heads")
        """As the file has them, unchecked."""
        # Half of the context is for the reply. The rest has the prompt, and four special tokens.
        self._prompt_tokens = max(model.spec.context_length // 2 - 4, 1)
        self._bytes = functools.cache(self._tokenizer.vocabulary.token_bytes)
        self._tasks = {task: self._find(task) for task in TASKS}
        self.multilingual = bool(settings.get("is_multilingual", model.spec.vocab_size != _ENGLISH_VOCAB_SIZE))
        spell = self._tokenizer.vocabulary.backend.id_to_token
        names = {token: spell(token) or "" for token in range(self.start + 1, min(self._tasks.values()))}
        self.languages = {name[2:-2]: token for token, name in names.items() if re.fullmatch(r"<\|\w+\|>", name)}
        self.suppressed = self._suppressed(settings.get("suppress_tokens"), model.spec.vocab_size)

    def processors(self, finish_before: int) -> list[_core.LogitsProcessor]:
        """The rules for a window. A segment that opens before that many timestamps is not left to the next."""
        timestamps = _core.WhisperTimestamps(self.end, self.first_timestamp, _MAX_INITIAL_TIMESTAMP, finish_before)
        return [_core.SuppressTokens(self.suppressed), timestamps]

    def check_task(self, task: str) -> None:
        """Raise ArgumentError unless the model can do this."""
        if task not in TASKS:
            raise ArgumentError(f"task must be 'transcribe' or 'translate', not {task!r}")
        if not self.multilingual and task == "translate":
            raise ArgumentError(f"{self._id} knows only English, so it cannot translate")

    def codes(self, language: str | Sequence[str] | None) -> list[str]:
        """Those of one language or several, or all that the model knows."""
        known = sorted(self.languages) if self.multilingual else ["en"]
        if language is None:
            return known
        given = (
            check_texts(language, "language")
            if isinstance(language, list | tuple)
            else [check_text(language, "language")]
        )
        for one in given:
            if language_code(one) not in known:
                choices = f"a name, a tag or one of {self._id}'s codes ({', '.join(known)})"
                raise ArgumentError(f"language must be {choices}, not {one!r:.60}")
        return sorted(set(map(language_code, given))) or known

    def context(self, prompt: str | None) -> list[int]:
        """What precedes the start token, for a user's prompt. A long one keeps its end."""
        if prompt is None or not (text := " ".join(check_text(prompt, "prompt").split())):
            return []
        # Every special token begins with "<|", so in two parts it is only text.
        parts = re.split(r"(?<=<)(?=\|)", f" {text[-self._prompt_tokens * _MOST_CHARACTERS_PER_TOKEN :]}")
        tokens = [token for part in self._tokenizer.vocabulary.encode(parts, False) for token in part]
        return [self._find("startofprev"), *tokens[-self._prompt_tokens :]]

    def instruction(self, language: str, task: str) -> list[int]:
        """What follows the start token in a prompt."""
        return [self.languages[language], self._tasks[task]] if self.multilingual else []

    def text(self, tokens: list[int]) -> str:
        """The text of the tokens that are not special."""
        return self._tokenizer.core.decode([token for token in tokens if token < self.end])

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """What each of some text tokens adds. A character that takes several comes with the last of them."""
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        return [decode(self._bytes(token), count == len(tokens)) for count, token in enumerate(tokens, 1)]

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
