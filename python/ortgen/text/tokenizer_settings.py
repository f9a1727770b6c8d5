"""Applying what tokenizer_config.json says beyond tokenizer.json, as transformers 5 does."""

import warnings
from typing import Any

from tokenizers import AddedToken, Tokenizer, decoders, normalizers, pre_tokenizers, processors

from ortgen._errors import ModelError
from ortgen.config.tokenizer_files import listed_tokens
from ortgen.sources.folder import ModelFolder

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_BERT_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_SPACE_MARK = "▁"


def add_tokens(
    backend: Tokenizer, folder: ModelFolder, settings: dict[str, Any], roles: dict[str, str], *, add_roles: bool
) -> None:
    """Add the tokens that only the other files have. `roles` gives the names of "eos_token" and its kin."""
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens")
    extras = [_added_token(saved, folder, special=True) for saved in extra] if isinstance(extra, list) else []
    special = {*roles.values(), *(token.content for token in extras)}

    present = _added_tokens(backend)
    for number, saved in sorted(listed_tokens(folder, settings).items()):
        token = _added_token(saved, folder, special=isinstance(saved, str) and saved in special)
        # added_tokens_decoder overrules the flags in tokenizer.json. The older added_tokens.json has none.
        if token.content not in present or (isinstance(saved, dict) and repr(token) != repr(present[token.content])):
            backend.add_tokens([token])
            if (given := backend.token_to_id(token.content)) != number:
                message = (
                    f"{folder}: the added token {token.content!r:.80} is listed as {number}, but gets the id {given}"
                )
                warnings.warn(message, stacklevel=2)

    present = _added_tokens(backend)
    for role in sorted(roles, key=_role_order):
        if not add_roles and backend.token_to_id(roles[role]) is None:
            continue
        saved = settings[role] if isinstance(settings.get(role), dict) else roles[role]
        token = present.get(roles[role]) or _added_token(saved, folder, special=True)
        if roles[role] not in present or not token.special:
            backend.add_special_tokens([token])
    backend.add_special_tokens([token for token in extras if token.content not in present])


def apply_options(backend: Tokenizer, settings: dict[str, Any]) -> None:
    """The options that overrule tokenizer.json. Which ones do depends on the tokenizer's class."""
    backend.encode_special_tokens = settings.get("split_special_tokens") is True
    kind = str(settings.get("tokenizer_class")).removesuffix("Fast").removesuffix("Tokenizer")
    if isinstance(wanted := settings.get("add_prefix_space"), bool):
        if kind in ("GPT2", "GPTNeoX", "Qwen2", "CodeGen", "Roberta", "Whisper"):
            for step in _steps(backend.pre_tokenizer):
                if isinstance(step, pre_tokenizers.ByteLevel):
                    step.add_prefix_space = wanted
        elif kind == "Llama" and backend.token_to_id(_SPACE_MARK) is not None and _marks_start(backend) != wanted:
            _set_start_mark(backend, ("always" if settings.get("legacy") else "first") if wanted else "never")
    if kind == "T5" and isinstance(backend.pre_tokenizer, pre_tokenizers.Metaspace):
        # Flan-T5's file makes a token of a last space, and of one before a special token. SentencePiece drops those.
        backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), backend.pre_tokenizer])
    if kind in ("Bert", "DistilBert", "MPNet") and isinstance(backend.normalizer, normalizers.BertNormalizer):
        for key, name in _BERT_OPTIONS.items():
            if isinstance(settings.get(key), bool):
                setattr(backend.normalizer, name, settings[key])


def frame_texts(backend: Tokenizer, settings: dict[str, Any], roles: dict[str, str]) -> None:
    """Apply add_bos_token and add_eos_token, which count only where there is no tokenizer.json."""
    bos, eos = ([role] if settings.get(f"add_{role}") else [] for role in ("bos_token", "eos_token"))
    tokens = [{"id": role, "ids": [backend.token_to_id(roles[role])], "tokens": [roles[role]]} for role in bos + eos]
    backend.post_processor = processors.TemplateProcessing(single=[*bos, "$A", *eos], special_tokens=tokens)


def _added_tokens(backend: Tokenizer) -> dict[str, AddedToken]:
    return {token.content: token for token in backend.get_added_tokens_decoder().values()}


def _added_token(saved: Any, folder: ModelFolder, *, special: bool) -> AddedToken:
    """A token is saved as its text, or as an object with a "content" and flags."""
    fields = saved if isinstance(saved, dict) else {"content": saved}
    flags = {flag: bool(fields[flag]) for flag in _FLAGS if fields.get(flag) is not None}
    try:
        return AddedToken(fields["content"] + "", **flags | ({"special": True} if special else {}))
    except (KeyError, TypeError, ValueError):
        raise ModelError(f"the tokenizer's files in {folder} add a token that has no text: {saved!r:.80}") from None


def _role_order(role: str) -> int:
    """New tokens are numbered in this order."""
    order = [f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
    return order.index(role) if role in order else len(order)


def _steps(pre_tokenizer: Any) -> Any:
    return pre_tokenizer if isinstance(pre_tokenizer, pre_tokenizers.Sequence) else [pre_tokenizer]


def _marks_start(backend: Tokenizer) -> bool:
    return "".join(backend.encode("a", add_special_tokens=False).tokens).startswith(_SPACE_MARK)


def _set_start_mark(backend: Tokenizer, scheme: str) -> None:
    backend.normalizer = None
    backend.pre_tokenizer = pre_tokenizers.Metaspace(_SPACE_MARK, prepend_scheme=scheme, split=False)
    steps = [decoders.Replace(_SPACE_MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence(steps if scheme == "never" else [*steps, decoders.Strip(" ", left=1)])
