"""The prompts that a model was trained to find before its texts."""

from dataclasses import dataclass

from ortgen._arguments import check_text
from ortgen._errors import ArgumentError
from ortgen.config.settings import Settings
from ortgen.sources.folder import ModelFolder

_DOCUMENT_NAMES = ("document", "passage", "corpus")  # Models use any of these for what is searched.


@dataclass(frozen=True)
class Prompts:
    named: dict[str, str]
    default: str

    def choose(self, name: object, given: object) -> str:
        """The prompt for a caller's `prompt_name` and `prompt`, either of which may be None."""
        if name is None:
            return self.default if given is None else check_text(given, "prompt")
        if given is not None:
            raise ArgumentError("give a prompt or a prompt's name, not both")
        name = check_text(name, "prompt_name")
        names = [name, *_DOCUMENT_NAMES] if name in _DOCUMENT_NAMES else [name]
        # sentence-transformers saves an empty "document" beside a model's own "passage".
        if found := [self.named[each] for each in names if each in self.named]:
            return next(filter(None, found), "")
        listed = f"it has {', '.join(self.named)}" if self.named else "its files name none, so give the text as prompt"
        raise ArgumentError(f"the model has no prompt named {name!r:.80}; {listed}")


def read_prompts(folder: ModelFolder) -> Prompts:
    config = Settings.read(folder, "config_sentence_transformers.json", optional=True)
    name, listed = config.get("default_prompt_name"), config.get("prompts")
    named = {key: text for key, text in listed.items() if isinstance(text, str)} if isinstance(listed, dict) else {}
    if name is not None and str(name) not in named:
        config.refuse(f"it makes {name!r} the default prompt, but has no prompt of that name")
    return Prompts(named, "" if name is None else named[str(name)])
