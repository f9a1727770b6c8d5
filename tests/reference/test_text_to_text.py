"""Flan-T5, BART and random Marian models against transformers, token for token."""

import io
import json
import re
from pydoc_data.topics import topics

import numpy as np
import pytest
import sentencepiece
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, MarianTokenizer
from transformers.models.t5.modeling_t5 import T5Attention

import ortgen as og
from ortgen.convert import convert
from ortgen.convert.relative_positions import buckets_of
from ortgen.loading.locate import find_checkpoint
from support.generation import finish, start
from support.text_to_text import CONFIGS, SOURCES, ask_transformers, make_text_to_text, searches_of, without_end

ARTICLE = (
    "The town of Harwick reopened its only bridge on Monday, eleven months after a flood carried away two of its five "
    "arches. Since then the 4,000 residents have had to drive twenty miles to reach the hospital and the secondary "
    "school on the far bank. Engineers rebuilt the arches from the original stone, most of which divers recovered from "
    "the river bed. The work cost three million pounds, a third more than the council had planned, because the winter "
    "was unusually wet. Shopkeepers said that trade had fallen by half while the bridge was closed, and that four "
    "businesses had shut for good. The council will now study whether to raise the river's banks upstream."
)
QUESTIONS = [
    "translate English to German: The house is wonderful, and I like to live in it.",
    "Answer step by step: if I have 3 apples and buy 4 more, how many do I have?",
    f"summarize: {ARTICLE} {ARTICLE}",  # Past one span of attention, and the last bucket of distances.
]
TEXTS = [
    "The  quick brown fox,\tjumps. ",
    ">>fra<< Hello again",
    "\uff46ull ﬁgure №5",
    "a 漢字 b",
    "größer",
    "schön",
    "a</s> b",
    "",
]


def compare(name, folder, texts, searches):
    checkpoint = find_checkpoint(name)
    convert(checkpoint, folder, precision="fp32", progress=False)
    pipeline, tokenizer = og.Pipeline(folder), AutoTokenizer.from_pretrained(checkpoint)
    model = AutoModelForSeq2SeqLM.from_pretrained(checkpoint, dtype=torch.float32)
    for options in searches:
        for text in texts:
            source = tokenizer(text).input_ids
            expected = model.generate(torch.tensor([source]), **options)[0, 1:].tolist()
            reply = pipeline.complete(text, **options)
            assert list(reply.tokens) == source + expected[: -1 if expected[-1] == tokenizer.eos_token_id else None]
            assert reply.text == tokenizer.decode(
                expected, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
    assert pipeline.model.info.reason.startswith("every layer runs")


def test_flan_t5(tmp_path):
    searches = [{"max_new_tokens": 40}, {"max_new_tokens": 40, "num_beams": 4}]
    compare("google/flan-t5-small", tmp_path, QUESTIONS, searches)


def test_flan_t5s_tokenizer():
    checkpoint = find_checkpoint("google/flan-t5-small")
    ours, theirs = og.Tokenizer(checkpoint), AutoTokenizer.from_pretrained(checkpoint)
    for text in [*TEXTS, "The <extra_id_0> walks <extra_id_1>.", " a  b\n\nc\n", "a </s>", " "]:
        assert ours.encode(text).tolist() == theirs(text).input_ids, text


def test_a_bart_reply_that_the_caller_has_begun(tmp_path):
    checkpoint, source, begun = make_text_to_text(tmp_path, "bart"), [5, 9, 6, 2], [2, 1, 12]
    generator = start(og.Model(checkpoint, precision="fp32"), source, num_beams=1)
    generator.append_tokens(begun[1:])
    expected = AutoModelForSeq2SeqLM.from_pretrained(checkpoint).generate(
        torch.tensor([source]), decoder_input_ids=torch.tensor([begun]), num_beams=1
    )
    assert finish(generator) == without_end(expected[0].tolist())


@pytest.mark.release
def test_bart_with_its_own_defaults_and_greedily(tmp_path):
    compare("facebook/bart-large-cnn", tmp_path, [ARTICLE], [{}, {"num_beams": 1, "max_new_tokens": 30}])


def test_flan_t5_at_int8_follows_a_grammar():
    pipeline = og.Pipeline("google/flan-t5-small")
    for review, verdict in (("a waste of two hours", "negative"), ("a joy from start to end", "positive")):
        question = f"Review: this film was {review}. Is the review positive or negative?"
        assert pipeline.complete(question, regex="positive|negative").text == verdict


@pytest.mark.parametrize("name", CONFIGS)
def test_checkpoints_as_this_transformers_saves_them(name, tmp_path):
    AutoModelForSeq2SeqLM.from_pretrained(make_text_to_text(tmp_path / "first", name)).save_pretrained(
        tmp_path / "saved"
    )
    model, expected = og.Model(tmp_path / "saved", precision="fp32"), ask_transformers(tmp_path / "saved", name)
    for label, options in searches_of(name).items():
        assert [finish(start(model, source, **options)) for source in SOURCES] == list(
            map(without_end, expected[label])
        )


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("buckets", "max_distance"), [(32, 128), (32, 256), (64, 512), (8, 20), (320, 800)])
def test_buckets_of_relative_positions(buckets, max_distance, causal):
    ahead = np.arange(-1000, 1001)
    expected = T5Attention._relative_position_bucket(torch.tensor(ahead), not causal, buckets, max_distance)
    np.testing.assert_array_equal(buckets_of(ahead, buckets, max_distance, causal), expected)


@pytest.fixture(scope="module")
def marian(tmp_path_factory):
    """A checkpoint whose vocab.json joins the pieces of two SentencePiece models, as opus-mt's does."""
    folder, pieces = tmp_path_factory.mktemp("marian"), ["</s>", "<unk>", ">>fra<<"]
    lines = re.findall(r"[A-Z][^.]{20,}\.", " ".join(" ".join(topics.values()).split()))[:600]
    for side, corpus in (("source", lines), ("target", [line[::-1].replace("o", "ö") for line in lines])):
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(corpus), model_writer=(file := io.BytesIO()), vocab_size=300, minloglevel=2
        )
        (folder / f"{side}.spm").write_bytes(file.getvalue())
        pieces += sentencepiece.SentencePieceProcessor(model_proto=file.getvalue()).id_to_piece(list(range(3, 300)))
    vocab = {piece: index for index, piece in enumerate(dict.fromkeys([*pieces, "<pad>"]))}
    (folder / "vocab.json").write_text(json.dumps(vocab))
    MarianTokenizer(*(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))).save_pretrained(
        folder
    )
    config = AutoModelForSeq2SeqLM.from_pretrained(make_text_to_text(folder / "sizes", "marian")).config
    config.update(dict.fromkeys(("vocab_size", "decoder_vocab_size"), len(vocab)) | {"init_std": 0.3})
    config.update(dict.fromkeys(("pad_token_id", "decoder_start_token_id"), len(vocab) - 1))
    config.update(dict.fromkeys(("eos_token_id", "forced_eos_token_id"), 0))
    torch.manual_seed(0)
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    return folder, lines


@pytest.mark.filterwarnings("ignore:Recommended")
def test_marian_with_its_sentencepiece_files(marian, tmp_path):
    folder, lines = marian
    compare(folder, tmp_path, TEXTS[:2], [{"max_new_tokens": 12, "num_beams": 3, "no_repeat_ngram_size": 1}])
    ours, theirs = og.Tokenizer(tmp_path), MarianTokenizer.from_pretrained(folder)
    for text in [*TEXTS, *lines[:200]]:
        assert ours.encode(text).tolist() == theirs(text).input_ids, text
