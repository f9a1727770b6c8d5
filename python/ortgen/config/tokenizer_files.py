"""Which files make up a Hugging Face tokenizer, and what they call its special tokens."""

from typing import Any

from ortgen._errors import ModelError
from ortgen.sources.folder import ModelFolder

NAMED_TEMPLATES = "additional_chat_templates/*.jinja"
MARIAN_PIECES = "source.spm"
TOKENIZER_PATTERNS = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    MARIAN_PIECES,
    "chat_template.jinja",
    "chat_template.json",
    NAMED_TEMPLATES,
)


def read_tokenizer_settings(folder: ModelFolder) -> dict[str, Any]:
    """tokenizer_config.json and special_tokens_map.json. As in transformers, the latter wins in the older layout."""
    names = folder.read_json("special_tokens_map.json", optional=True)
    settings = folder.read_json("tokenizer_config.json", optional=True)
    return names | settings if "added_tokens_decoder" in settings else settings | names


def listed_tokens(folder: ModelFolder, settings: dict[str, Any]) -> dict[int, Any]:
    """By id, the objects in added_tokens_decoder, or else the names in the older added_tokens.json."""
    listed, older = settings.get("added_tokens_decoder"), "added_tokens.json"
    try:
        if listed is not None:
            return {int(number): {**token} for number, token in listed.items()}
        return {int(number): name for name, number in folder.read_json(older, optional=True).items()}
    except ModelError:
        raise
    except (AttributeError, OverflowError, TypeError, ValueError):
        where = (
            folder.path / older if listed is None else f"added_tokens_decoder in {folder.path}/tokenizer_config.json"
        )
        raise ModelError(f"{where} must pair each added token with its id") from None


def special_token_names(settings: dict[str, Any]) -> dict[str, str]:
    """By role, such as {"eos_token": "</s>"}. A token is saved as its text, or as an object with a "content"."""
    extra = settings.get("extra_special_tokens")
    named = settings | extra if isinstance(extra, dict) else settings
    names = {role: value.get("content") if isinstance(value, dict) else value for role, value in named.items()}
    return {role: name for role, name in names.items() if role.endswith("_token") and name and isinstance(name, str)}
