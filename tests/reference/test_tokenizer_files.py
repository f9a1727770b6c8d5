"""What the files beside tokenizer.json change, against transformers."""

import json

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

import ortgen as og
from support.checkpoints import VOCAB_SIZE, write_tokenizer

TEXTS = ["Hello <|new|> the<|more|>The  <|im_end|> dog", " the<s>the a<|new|>b"]
CONFIG, NAMES, ADDED = "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"


def listed(content="<|new|>", number=VOCAB_SIZE, **flags):
    return {CONFIG: {"added_tokens_decoder": {str(number): {"content": content, **flags}}}}


CASES = {
    "listed": listed(),
    "listed-special": listed(special=True),
    "listed-stripping": listed(lstrip=True, rstrip=True),
    "listed-single-word": listed(single_word=True),
    "flags-overrule": listed("<|im_end|>", 2, special=True, lstrip=True),
    "older-file": {ADDED: {"<|more|>": VOCAB_SIZE + 1, "<|new|>": VOCAB_SIZE}},
    "older-file-special": {ADDED: {"<|new|>": VOCAB_SIZE}, CONFIG: {"additional_special_tokens": ["<|new|>"]}},
    "older-file-unread": {ADDED: {"<|more|>": VOCAB_SIZE + 1}} | listed(),
    "additional": {CONFIG: {"additional_special_tokens": ["<|more|>", "<|new|>"]}},
    "extra-list": {CONFIG: {"extra_special_tokens": ["<|new|>"]}},
    "extra-roles": {CONFIG: {"extra_special_tokens": {"image_token": "<|new|>"}}},
    "roles": {CONFIG: {"pad_token": "<|more|>", "eos_token": "<|new|>"}},
    "names-file": {NAMES: {"eos_token": {"content": "<|new|>", "rstrip": True}}},
    "split": {CONFIG: {"split_special_tokens": True}},
    "prefix-space": {CONFIG: {"add_prefix_space": True}},
    "prefix-space-unread": {CONFIG: {"add_prefix_space": True, "tokenizer_class": "PreTrainedTokenizerFast"}},
    "framed": {CONFIG: {"add_bos_token": True, "add_eos_token": True}},
    "clean-up": {CONFIG: {"clean_up_tokenization_spaces": True}},
}


def update(folder, files):
    for name, values in files.items():
        before = json.loads((folder / name).read_text()) if (folder / name).exists() else {}
        (folder / name).write_text(json.dumps(before | values))


def compare(folder):
    ours, theirs = og.Tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    ours.update_options(add_special_tokens=True)
    for text in TEXTS:
        tokens = theirs.encode(text)
        assert ours.encode(text).tolist() == tokens
        assert ours.decode(tokens) == theirs.decode(tokens, skip_special_tokens=True)
    return ours, theirs


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("case", CASES)
def test_beside_tokenizer_json(tmp_path, case):
    write_tokenizer(tmp_path)
    update(tmp_path, CASES[case])
    ours, theirs = compare(tmp_path)
    assert (ours.eos_token_ids.tolist(), ours.pad_token_id) == ([theirs.eos_token_id], theirs.pad_token_id)


@pytest.mark.parametrize("case", ["listed", "older-file", "prefix-space", "framed"])
def test_beside_gpt2s_two_files(tmp_path, case):
    write_tokenizer(tmp_path)
    Tokenizer.from_file(str(tmp_path / "tokenizer.json")).model.save(str(tmp_path))
    (tmp_path / "tokenizer.json").unlink()
    update(tmp_path, CASES[case])
    compare(tmp_path)


def test_an_id_that_a_token_cannot_have_is_reported(tmp_path):
    write_tokenizer(tmp_path)
    update(tmp_path, listed(number=VOCAB_SIZE + 5))
    with pytest.warns(UserWarning, match="listed as 389, but gets the id 384"):
        compare(tmp_path)


@pytest.mark.parametrize(("wanted", "legacy"), [(False, False), (True, False), (True, True)])
def test_llamas_prefix_space(tmp_path, wanted, legacy):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁ath", "▁t"]
    backend = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, [("▁", "t")], byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never" if wanted else "first", split=False)
    backend.add_special_tokens(pieces[:3])
    backend.save(str(tmp_path / "tokenizer.json"))
    update(tmp_path, {CONFIG: {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": wanted, "legacy": legacy}})
    compare(tmp_path)


def test_berts_options(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hello", "Hello"]
    backend = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}))
    backend.normalizer, backend.decoder = normalizers.BertNormalizer(lowercase=True), decoders.WordPiece()
    backend.save(str(tmp_path / "tokenizer.json"))
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, "clean_up_tokenization_spaces": True}
    update(tmp_path, {CONFIG: settings})
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path).encode("Hello", add_special_tokens=False)
    with pytest.warns(UserWarning, match="clean_up_tokenization_spaces"):
        assert og.Tokenizer(tmp_path).encode("Hello").tolist() == expected == [6]
