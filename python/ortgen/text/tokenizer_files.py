"""Reading a folder's tokenizer files: the vocabulary, the names of its special tokens, and its chat templates."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

from ortgen._errors import ModelError
from ortgen.config.image_processing import PROCESSOR_FILES
from ortgen.config.tokenizer_files import MARIAN_PIECES, NAMED_TEMPLATES, read_tokenizer_settings, special_token_names
from ortgen.sources.folder import ModelFolder
from ortgen.text import marian
from ortgen.text.tokenizer_settings import add_tokens, apply_options, frame_texts
from ortgen.text.vocabulary import Vocabulary

_MOST_TOKENS = 1 << 24


@dataclass(frozen=True)
class TokenizerFiles:
    """What a folder's tokenizer files say."""

    vocabulary: Vocabulary
    special_tokens: dict[str, str]  # by role, such as {"eos_token": "</s>"}
    chat_templates: dict[str, str]  # by name; a lone template is "default"
    template_files: dict[str, Path]  # by the same names
    cleans_up_spaces: bool  # transformers would decode "a ." as "a."

    def special_id(self, role: str) -> int | None:
        """The id of the token that has a role such as "bos_token", if there is one."""
        name = self.special_tokens.get(role)
        return None if name is None else self.vocabulary.backend.token_to_id(name)


def load_tokenizer(folder: ModelFolder, filename: str = "tokenizer.json", *, add_roles: bool = True) -> TokenizerFiles:
    """Read a tokenizer.json, with the files beside it.

    With `add_roles`, a "pad_token" or its like that no file numbers gets a new id, which a model has no embedding for.
    """
    settings = read_tokenizer_settings(folder)
    special_tokens = special_token_names(settings)
    is_marian = folder.has(MARIAN_PIECES) or settings.get("tokenizer_class") == "MarianTokenizer"
    if from_gpt2_files := not (folder.has(filename) or is_marian) and _has_gpt2_files(folder, settings):
        backend = _load_gpt2_backend(folder)
        special_tokens = dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>") | special_tokens
        settings = {"tokenizer_class": "GPT2Tokenizer"} | settings
    elif is_marian and not folder.has(filename):
        special_tokens = marian.SPECIAL_TOKENS | special_tokens
        backend = marian.load_marian_backend(folder, settings, special_tokens)
    else:
        backend = _load_backend(folder, filename)
    apply_options(backend, settings)
    add_tokens(backend, folder, settings, special_tokens, add_roles=add_roles)
    if from_gpt2_files:
        frame_texts(backend, settings, special_tokens)
    templates = _chat_templates(folder, settings)
    texts = {name: text for name, (_, text) in templates.items()}
    files = {name: file for name, (file, _) in templates.items()}
    cleans = bool(settings.get("clean_up_tokenization_spaces")) and not isinstance(backend.model, tokenizers.models.BPE)
    return TokenizerFiles(Vocabulary(backend), special_tokens, texts, files, cleans)


def _load_backend(folder: ModelFolder, filename: str) -> tokenizers.Tokenizer:
    file = folder.path / filename
    if not folder.has(filename):
        raise ModelError(f"{file} is missing; transformers writes one with `tokenizer.save_pretrained(folder)`")
    text = folder.read_text(filename)
    try:
        backend = tokenizers.Tokenizer.from_str(text)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # `tokenizers` raises a plain Exception, or a Rust panic, which is not even that
        raise ModelError(f"{file} is damaged, cut short or not a tokenizer: {error}") from None
    # Whatever was switched on when the file was saved would silently cut or pad every prompt.
    backend.no_truncation()
    backend.no_padding()
    return backend


def _has_gpt2_files(folder: ModelFolder, settings: dict[str, Any]) -> bool:
    """Other tokenizers use the same two files, but split text by rules that the files do not hold."""
    is_gpt2 = str(settings.get("tokenizer_class", "GPT2Tokenizer")).startswith("GPT2Tokenizer")
    return is_gpt2 and (folder.has("vocab.json") or folder.has("merges.txt"))


def _load_gpt2_backend(folder: ModelFolder) -> tokenizers.Tokenizer:
    vocab_file, merges_file = folder.path / "vocab.json", folder.path / "merges.txt"
    vocab, lines = folder.read_json(vocab_file.name), map(str.strip, folder.read_text(merges_file.name).splitlines())
    if not vocab or not all(type(token) is int and 0 <= token < _MOST_TOKENS for token in vocab.values()):
        raise ModelError(f"{vocab_file} must give each token an id from 0 to {_MOST_TOKENS - 1}")
    merges = [line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")]
    if damaged := [pair for pair in merges if any(part not in vocab for part in (*pair, "".join(pair)))]:
        raise ModelError(f"{merges_file} does not belong to vocab.json, which cannot merge {damaged[0]}")
    # Tokens are numbered in the order of their merges, so a list that ends early leaves the last ones unmade.
    last = max((vocab[left + right] for left, right in merges), default=-1)
    for piece in (piece for piece, token in vocab.items() if token > last):
        if any(piece[:cut] in vocab and piece[cut:] in vocab for cut in range(1, len(piece))):
            raise ModelError(f"{merges_file} is truncated: none of its merges makes {piece!r}, which vocab.json has")
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, merges))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    return backend


def _chat_templates(folder: ModelFolder, settings: dict[str, Any]) -> dict[str, tuple[Path, str]]:
    """By name, the file and the text. Template files win over the JSON files, which hold a string or a list."""
    files = {Path(file).stem: file for file in folder.matching(NAMED_TEMPLATES)}
    if has_default := folder.has("chat_template.jinja"):
        files["default"] = "chat_template.jinja"
    templates = {name: (folder.path / file, folder.read_text(file)) for name, file in files.items()}
    if empty := [file for file, text in templates.values() if not text.strip()]:
        raise ModelError(f"{empty[0]} is empty: fetch it again, or remove it")
    if has_default:
        return templates
    file, saved = folder.path / "tokenizer_config.json", settings.get("chat_template")
    # A processor's own template is the one that places images.
    if not saved or (folder.has("chat_template.json") and any(map(folder.has, PROCESSOR_FILES))):
        file = folder.path / "chat_template.json"
        saved = folder.read_json(file.name, optional=True).get("chat_template") or []
    entries = saved if isinstance(saved, list) else [{"name": "default", "template": saved}]
    for entry in entries:
        if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("name", "template")):
            raise ModelError(f"chat_template in {file} must be a string or a list of names and templates")
    return templates | {entry["name"]: (file, entry["template"]) for entry in entries}
