"""Which files make up a Hugging Face tokenizer, and what they call its special tokens."""

from typing import Any

from ortgen.sources.folder import ModelFolder

NAMED_TEMPLATES = "additional_chat_templates/*.jinja"
TOKENIZER_PATTERNS = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    NAMED_TEMPLATES,
)


def read_tokenizer_settings(folder: ModelFolder) -> dict[str, Any]:
    """tokenizer_config.json, over the older special_tokens_map.json."""
    older = folder.read_json("special_tokens_map.json", optional=True)
    return older | folder.read_json("tokenizer_config.json", optional=True)


def special_token_names(settings: dict[str, Any]) -> dict[str, str]:
    """By role, such as {"eos_token": "</s>"}. A token is saved as its text, or as an object with a "content"."""
    extra = settings.get("extra_special_tokens")
    named = settings | extra if isinstance(extra, dict) else settings
    names = {role: value.get("content") if isinstance(value, dict) else value for role, value in named.items()}
    return {role: name for role, name in names.items() if role.endswith("_token") and name and isinstance(name, str)}
