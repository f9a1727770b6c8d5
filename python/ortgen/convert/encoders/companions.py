"""The files beside an encoder's graph: its config, its sentence-transformers modules and its tokenizer."""

import shutil
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer

from ortgen._errors import ModelError
from ortgen.config.encoder_files import RECIPE_FILES, WORD_PIECES
from ortgen.config.tokenizer_files import read_tokenizer_settings, special_token_names
from ortgen.convert.companions import write_json
from ortgen.convert.job import Job
from ortgen.convert.safetensors_files import SafetensorsFiles
from ortgen.sources.folder import ModelFolder

_BERT_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "cls", "pad", "mask")}


def write_companions(job: Job) -> Tokenizer:
    """Copy the checkpoint's own, and write a tokenizer.json if it has only an older vocabulary. Returns that."""
    source, folder = job.source, job.folder
    for name in source.matching("config.json", *RECIPE_FILES):
        (folder / name).parent.mkdir(exist_ok=True)
        # Each is read, so that a damaged one is reported under the name that the user knows.
        if not name.endswith(".json"):
            SafetensorsFiles(source.subfolder(Path(name).parent))
            shutil.copyfile(source.file(name), folder / name)
        else:
            write_json(folder / name, (source.read_json_list if name == "modules.json" else source.read_json)(name))
    if not source.has("tokenizer.json"):
        (folder / "tokenizer.json").write_bytes(_word_piece_tokenizer(source).to_str().encode())
    try:
        tokenizer = Tokenizer.from_str(ModelFolder(folder).read_text("tokenizer.json"))
    except Exception as error:  # `tokenizers` raises nothing more specific.
        raise ModelError(f"{source.path / 'tokenizer.json'} is damaged or not a tokenizer: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _word_piece_tokenizer(source: ModelFolder) -> BertWordPieceTokenizer:
    settings = read_tokenizer_settings(source)
    kind = str(settings.get("tokenizer_class") or source.read_json("config.json").get("model_type")).lower()
    if not source.has(WORD_PIECES) or kind.removesuffix("fast").removesuffix("tokenizer") not in ("bert", "distilbert"):
        raise ModelError(
            f"{source.path / 'tokenizer.json'} is missing; transformers writes one with "
            "`tokenizer.save_pretrained(folder)`"
        )
    pieces = {piece: number for number, piece in enumerate(source.read_text(WORD_PIECES).rstrip("\n").split("\n"))}
    # An embedding may have a few spare rows, which round its size up.
    if len(pieces) < 0.9 * (size := source.read_json("config.json")["vocab_size"]):
        raise ModelError(f"{source.path / WORD_PIECES} is cut short: it has {len(pieces)} of the model's {size} tokens")
    named = special_token_names(settings)
    special: dict[str, Any] = {role: named.get(role, usual) for role, usual in _BERT_TOKENS.items()}
    if lacking := [token for token in special.values() if token not in pieces]:
        raise ModelError(f"{source.path / WORD_PIECES} lacks {lacking[0]}: it is damaged, or not BERT's vocabulary")
    strips = settings.get("strip_accents")
    return BertWordPieceTokenizer(
        pieces,
        **special,
        lowercase=settings.get("do_lower_case") is not False,
        handle_chinese_chars=settings.get("tokenize_chinese_chars") is not False,
        strip_accents=strips if isinstance(strips, bool) else None,
    )
