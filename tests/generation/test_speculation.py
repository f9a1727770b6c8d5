"""Drafts change how many passes a text takes, and never the text."""

import shutil

import numpy as np
import pytest
import tokenizers

import ortgen as og
from ortgen.convert import convert
from support.checkpoints import VOCAB_SIZE, make_checkpoint
from support.exports import write_export
from support.generation import (
    NO_EOS,
    begin,
    continuation,
    drain,
    finish,
    force,
    make_params,
    random_tokens,
    start,
    step,
    tokens_of,
)

PROMPT = random_tokens(11)
# Among four tokens, a text often repeats itself and as often strays from the repeat.
REPETITIVE = {"logit_bias": dict.fromkeys([5, 6, 7, 8], 12.0)}
SEARCHES = [{}, {"do_sample": True, "random_seed": 2, "top_p": 0.9}, {"frequency_penalty": 0.1, "min_new_tokens": 9}]


def other_model(folder, **overrides):
    convert(make_checkpoint(folder / "checkpoint", seed=9, **overrides), folder / "model", progress=False)
    return og.Model(folder / "model", threads=1)


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    """A draft model that is almost never right."""
    return other_model(tmp_path_factory.mktemp("stranger"), max_position_embeddings=256)


def speculate(model, prompt, count, speculation, **options):
    generator = start(model, prompt, max_new_tokens=count, speculation=speculation, **options)
    assert finish(generator)[len(prompt) :] == continuation(model, prompt, count, **options)
    return generator.get_speculative_stats()


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("speculation", [{}, {"cooldown": False, "max_draft_tokens": 16}, {"ngram_chained_lookup": 0}])
def test_lookup_is_exact(model, speculation, search):
    stats = speculate(model, PROMPT, 150, {"ngram_size": 2} | speculation, **REPETITIVE, **search)
    assert 0 < stats["draft_tokens_accepted"] < stats["draft_tokens_proposed"]


@pytest.mark.parametrize("search", SEARCHES)
def test_a_draft_model_is_exact_and_a_good_one_is_often_accepted(int4, tiny_int8, search):
    stats = speculate(int4, PROMPT, 150, {"draft_model": og.Model(tiny_int8, threads=1)}, **search, **NO_EOS)
    assert 10 < stats["draft_tokens_accepted"] < stats["draft_tokens_proposed"]


def test_a_guess_that_copies_itself_is_counted_as_chained(int4):
    speculation = {"ngram_size": 2, "cooldown": False, "max_draft_tokens": 4}
    stats = speculate(int4, [5] * 4, 20, speculation, logit_bias={5: 100.0})
    # The latest match is followed by one token, so all but the first of each guess repeat it.
    assert stats["ngram_chained_tokens_proposed"] == stats["draft_tokens_proposed"] - stats["rounds"] > 0


def test_a_draft_model_makes_the_same_draws_as_its_target(int4):
    stats = speculate(int4, PROMPT, 100, {"draft_model": int4}, do_sample=True, random_seed=1, **NO_EOS)
    assert stats["acceptance_rate"] == 1
    assert stats["rounds"] < 25


def test_it_is_off_by_default(int4):
    assert speculate(int4, PROMPT, 30, None, **REPETITIVE)["rounds"] == 0


def test_a_text_that_repeats_takes_few_passes(int4):
    stats = speculate(int4, PROMPT, 200, {"ngram_size": 2}, logit_bias={5: 100})
    assert stats["rounds"] + stats["standard_fallback_steps"] < 40


def test_lookup_backs_off_when_matches_mean_nothing(int4):
    noise = {"do_sample": True, "random_seed": 1, "temperature": 50, "logit_bias": dict.fromkeys(range(5, 13), 1e4)}
    stats = speculate(int4, PROMPT, 480, {"ngram_size": 2}, **noise)
    assert stats["ngram_lookup_hits"] > 350
    assert stats["draft_tokens_proposed"] < 60
    assert speculate(int4, PROMPT, 480, {"ngram_size": 2, "min_adaptive_k": 2}, **noise)["draft_tokens_proposed"] > 600


def test_a_bad_draft_model_is_tried_ever_more_rarely(int4, stranger):
    stats = speculate(int4, PROMPT, 300, {"draft_model": stranger}, **NO_EOS)  # Past the draft model's context.
    assert 5 < stats["draft_forward_passes"] < 30


def test_a_batch(int4):
    prompts, options = [PROMPT, [5, 6]], {"max_new_tokens": 60, **REPETITIVE}
    plain = start(int4, prompts, **options)
    drafted = start(int4, prompts, speculation={"ngram_size": 2, "cooldown": False}, **options)
    assert finish(drafted) == finish(plain)
    assert drafted.get_sequence(1).tolist() == plain.get_sequence(1).tolist()
    assert drafted.get_speculative_stats()["draft_tokens_accepted"] > 0


def test_logits_can_be_read_and_replaced_in_the_middle_of_a_draft(int4):
    drafted, plain = start(int4, [5] * 20, speculation={"ngram_size": 2}), start(int4, [5] * 20)
    for token in [5, 5, 5, 9, 5, 5]:
        assert (drafted.get_logits() == plain.get_logits()).all()
        force(drafted, token)
        force(plain, token)
    assert drafted.get_speculative_stats()["draft_tokens_accepted"] >= 2


def test_in_an_engine(model, int4):
    engine = og.Engine(model, max_scheduled_tokens=12)
    engine.set_speculative_options(ngram_size=3, draft_model=int4, cooldown=False)
    requests = [begin(engine, PROMPT, 40, **REPETITIVE, **search) for search in SEARCHES]
    events = drain(engine)
    for request, search in zip(requests, SEARCHES, strict=True):
        assert tokens_of(events, request) == continuation(model, PROMPT, 40, **REPETITIVE, **search)
    assert engine.get_speculative_stats()["draft_tokens_accepted"] > 20


def test_a_callers_own_draft(model):
    engine, expected = og.Engine(model), continuation(model, PROMPT, 8)
    request = begin(engine, PROMPT, 8)
    step(engine)
    request.set_draft_tokens([*expected[1:4], expected[4] + 1, expected[5]])
    assert tokens_of(step(engine), request) == expected[1:5]
    assert tokens_of(drain(engine), request) == expected[5:]


def test_bad_options(int4, tmp_path):
    params = make_params(int4, speculation={"ngram_size": 3})
    mistakes = {"at most 16; got 17": {"max_draft_tokens": 17}, "unknown option": {"size": 1}}
    mistakes |= {"of type Model": {"draft_model": "name"}}
    mistakes |= {"vocabulary of 416": {"draft_model": other_model(tmp_path, vocab_size=416)}}
    for message, options in mistakes.items():
        with pytest.raises(og.ArgumentError, match=message):
            params.set_speculative_options(ngram_size=5, **options)
    assert params.get_speculative_options()["ngram_size"] == 3


@pytest.mark.parametrize("reads_logits", [False, True])
def test_a_new_model_input_applies_to_tokens_that_were_already_drafted(tmp_path, reads_logits):
    model = og.Model(write_export(tmp_path, "extra_tensors"), threads=1)
    favours = 100 * np.eye(VOCAB_SIZE, dtype=np.float32)[:, None, None]
    params = make_params(model, speculation={"ngram_size": 2, "cooldown": False}, max_new_tokens=5)
    generator = og.Generator(model, params)
    generator.set_model_input("bias", favours[5])
    generator.append_tokens([5, 5, 5])
    for _ in range(2):
        generator.generate_next_token()
    assert generator.get_speculative_stats()["draft_tokens_accepted"] == 1
    if reads_logits:
        generator.get_logits()
    generator.set_model_input("bias", favours[6])
    assert finish(generator)[5:] == [5 if reads_logits else 6, 6, 6]


def test_a_grammar_drafts_no_token_that_only_the_tokenizer_has(tiny_fp32, tmp_path):
    path = shutil.copytree(tiny_fp32, tmp_path / "model") / "tokenizer.json"
    backend = tokenizers.Tokenizer.from_file(str(path))
    backend.add_tokens(["QQQ"])
    backend.save(str(path))
    model = og.Model(path.parent, threads=1)
    assert og.Tokenizer(model).to_token_id("QQQ") == VOCAB_SIZE
    generator = start(model, PROMPT, guidance=("regex", "the a the QQQ the", True))
    with pytest.raises(og.ArgumentError, match="no token can come next"):
        finish(generator)
    assert og.Tokenizer(model).decode(generator.get_sequence(0)[11:]) == "the a the "
