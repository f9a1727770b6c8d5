"""The tokenizer, the chat templates and the generation defaults of a GGUF file, as Hugging Face's files."""

import json
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors

from ortgen.config.settings import Settings
from ortgen.convert.gguf.file import GgufFile
from ortgen.convert.gguf.splitters import SPLITTERS

_SPACE_MARK = "▁"
_ROLES = {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}
# A file names one token that ends a reply, where its checkpoint often had a list. llama.cpp also stops at these.
_ENDINGS = (
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>"),
    *("<end_of_turn>", "<eos>", "<turn|>", "<|tool_response>", "<|return|>", "<|call|>"),
)
_SAMPLING = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}
_SAMPLING |= {"penalty_repeat": "repetition_penalty"}


def tokenizer_files(file: GgufFile) -> dict[str, str]:
    """By name, the text of tokenizer.json, tokenizer_config.json and generation_config.json."""
    vocabulary = _Vocabulary(file.section("tokenizer.ggml"), file.metadata.word("general.name", ""))
    settings: dict[str, Any] = {f"{role}_token": token for role, token in vocabulary.roles.items()}
    templates = {"default": file.metadata.get("tokenizer.chat_template")}
    templates |= file.section("tokenizer.chat_template").values
    if listed := [{"name": name, "template": text} for name, text in templates.items() if text]:
        settings["chat_template"] = listed if len(templates) > 1 else templates["default"]
    sampling = file.section("general.sampling")
    generation = {ours: sampling.get(key) for key, ours in _SAMPLING.items() if sampling.get(key) is not None}
    # They were float32, in which 0.7 is 0.699999988.
    generation = {key: round(value, 6) if isinstance(value, float) else value for key, value in generation.items()}
    if generation.get("temperature"):
        generation["do_sample"] = True
    return {
        "tokenizer.json": vocabulary.tokenizer().to_str(),
        "tokenizer_config.json": json.dumps(settings | {"tokenizer_class": "PreTrainedTokenizerFast"}, indent=2),
        "generation_config.json": json.dumps(generation | vocabulary.generation_ids()),
    }


class _Vocabulary:
    def __init__(self, keys: Settings, model_name: str) -> None:
        self._keys, self._model_name = keys, model_name.lower()
        self._tokens: list[str] = self._list("tokens", str)
        self._types: list[int] = self._list("token_type", int, len(self._tokens), TokenType.NORMAL)
        # The embedding's spare rows are listed too. Of two tokens with one text, only the first can be written.
        self._ids: dict[str, int] = {}
        last = max((number for number, kind in enumerate(self._types) if kind != TokenType.UNUSED), default=-1)
        for number, token in enumerate(self._tokens[: last + 1]):
            self._ids[f"[PAD{number}]" if token in self._ids or not token else token] = number
        self.roles = {ours: named for role, ours in _ROLES.items() if (named := self._named(role))}

    def tokenizer(self) -> Tokenizer:
        kind = self._keys.word("model", "")
        if kind not in ("gpt2", "llama", "gemma4"):
            self._keys.refuse(f"its tokenizer is of the kind {kind!r}; gpt2, llama and gemma4 convert")
        tokenizer, adds_bos = self._byte_level() if kind == "gpt2" else (self._sentence_pieces(kind), True)
        tokenizer.add_tokens(self._added_tokens())
        first, last = (
            [role] if role in self.roles and self._flag(f"add_{role}_token", default) else []
            for role, default in (("bos", adds_bos), ("eos", False))
        )
        if first or last:
            named = [{"id": r, "ids": [self._ids[self.roles[r]]], "tokens": [self.roles[r]]} for r in first + last]
            tokenizer.post_processor = processors.TemplateProcessing([*first, "$A", *last], special_tokens=named)
        return tokenizer

    def generation_ids(self) -> dict[str, Any]:
        usual = [token for token in _ENDINGS if token in self._ids]
        if "<|return|>" in usual and "<|end|>" in usual:  # In gpt-oss's format, a reply goes on after <|end|>.
            usual.remove("<|end|>")
        endings = dict.fromkeys(filter(None, [*map(self._named, ("eos", "eot", "eom")), *usual]))
        ids: dict[str, Any] = {f"{role}_token_id": self._ids[token] for role, token in self.roles.items()}
        suppressed = {"suppress_tokens": self._keys.get("suppress_tokens")} if self._keys.get("suppress_tokens") else {}
        return ids | suppressed | {"eos_token_id": [self._ids[token] for token in endings]}

    def _byte_level(self) -> tuple[Tokenizer, bool]:
        name = self._keys.word("pre", "")
        if name not in SPLITTERS:
            cause = f"the rule {name!r}" if name not in ("", "default") else "a rule that it does not name"
            self._keys.refuse(f"its tokenizer splits words by {cause}; the known ones are {', '.join(SPLITTERS)}")
        splitter = SPLITTERS[name]
        tokenizer = Tokenizer(models.BPE(self._ids, self._listed_merges(), ignore_merges=splitter.whole_words))
        tokenizer.pre_tokenizer, tokenizer.decoder = splitter.pre_tokenizer(), decoders.ByteLevel()
        if self._flag("normalizer.nfc", splitter.nfc):
            tokenizer.normalizer = normalizers.NFC()
        return tokenizer, splitter.adds_bos

    def _sentence_pieces(self, kind: str) -> Tokenizer:
        merges = self._scored_merges() if kind == "llama" else self._listed_merges()
        unknown = self.roles.get("unk")
        tokenizer = Tokenizer(models.BPE(self._ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
        encoding: list[normalizers.Normalizer] = [normalizers.Replace(" ", _SPACE_MARK)]
        decoding = [decoders.Replace(_SPACE_MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
        if self._flag("add_space_prefix", kind == "llama"):
            encoding.insert(0, normalizers.Prepend(_SPACE_MARK))
            decoding.append(decoders.Strip(" ", left=1))
        tokenizer.normalizer, tokenizer.decoder = normalizers.Sequence(encoding), decoders.Sequence(decoding)
        return tokenizer

    def _listed_merges(self) -> list[tuple[str, str]]:
        cuts = ((line, line.find(" ", 1)) for line in self._list("merges", str))
        merges = [(line[:cut], line[cut + 1 :]) for line, cut in cuts]
        # A merge that has lost one of its tokens can never apply.
        return [(left, right) for left, right in merges if self._ids.keys() >= {left, right, left + right}]

    def _scored_merges(self) -> list[tuple[str, str]]:
        """SentencePiece joins first the two neighbours that make the piece with the highest score."""
        ids, scores = self._ids, self._list("scores", float, len(self._tokens), 0.0)
        pieces = [piece for piece, number in ids.items() if self._types[number] == TokenType.NORMAL]
        pieces.sort(key=lambda piece: -scores[ids[piece]])
        halves = ((piece[:cut], piece[cut:]) for piece in pieces for cut in range(len(piece) - 1, 0, -1))
        return [(left, right) for left, right in halves if left in ids and right in ids]

    def _added_tokens(self) -> list[AddedToken]:
        # Phi-3's markers swallow the line break after them, which only the model's name tells.
        strips = self._keys.get("model") == "llama" and ("phi-3" in self._model_name or "phi3" in self._model_name)
        added = []
        for token, number in self._ids.items():
            special = self._types[number] in (TokenType.CONTROL, TokenType.UNKNOWN) or token in self.roles.values()
            if special or self._types[number] == TokenType.USER_DEFINED:
                rstrip = strips and token not in ("<unk>", "<s>", "<|endoftext|>")
                added.append(AddedToken(token, special=special, normalized=False, rstrip=rstrip))
        return added

    def _named(self, role: str) -> str | None:
        """Files give ids such as -1 for "none"."""
        number = self._keys.get(f"{role}_token_id")
        token = self._tokens[number] if type(number) is int and 0 <= number < len(self._tokens) else None
        return token if token in self._ids else None

    def _flag(self, key: str, default: bool) -> bool:
        return default if self._keys.get(key) is None else bool(self._keys.get(key))

    def _list(self, key: str, kind: type, length: int | None = None, default: object = None) -> list[Any]:
        values = self._keys.get(key)
        if values is None and length is not None:
            return [default] * length
        if not isinstance(values, list) or not values or not isinstance(values[0], kind):
            self._keys.refuse(f"tokenizer.ggml.{key} is missing, or is not a list of {kind.__name__}")
        if length not in (None, len(values)):
            self._keys.refuse(f"tokenizer.ggml.{key} has {len(values)} entries for {length} tokens")
        return values
