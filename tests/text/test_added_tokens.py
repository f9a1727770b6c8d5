"""Added and special tokens in grammars and stop strings, on a model."""

import re
import shutil

import pytest
from tokenizers import Tokenizer

import ortgen as og
from support.checkpoints import BOS_ID, VOCAB_SIZE, make_checkpoint

OPEN, CLOSE = VOCAB_SIZE, VOCAB_SIZE + 1


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    folder = make_checkpoint(tmp_path_factory.mktemp("tags"), vocab_size=VOCAB_SIZE + 8)
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    backend.add_tokens(["<b>", "</b>"])
    backend.save(str(folder / "tokenizer.json"))
    return og.Pipeline(folder, threads=1)


@pytest.mark.parametrize("pattern", ["<b>[a-z]{2}</b>", r"<\|im_start\|>[a-z]<\|im_end\|>é"])
def test_a_regex_may_spell_an_added_token(pipeline, pattern):
    assert re.fullmatch(pattern, pipeline.complete("Hello", regex=pattern).text)


def test_a_schema_may_spell_an_added_token(pipeline):
    assert pipeline.complete("Hello", json_schema={"const": "<b><|im_end|>"}).text == '"<b><|im_end|>"'


@pytest.mark.parametrize("start", ["<b>", f"<[{OPEN}]>", '"<b>"', "/<b>/"])
def test_a_lark_grammar_names_a_token_or_spells_it(pipeline, start):
    completion = pipeline.complete("Hello", lark_grammar=f'# a " and a /\nstart: {start} "x" </b> <|im_start|>')
    assert completion.text == "<b>x</b>"
    assert [completion.tokens[index] for index in (-4, -2, -1)] == [OPEN, CLOSE, BOS_ID]


def test_a_special_token_is_a_stop_string(pipeline, tiny_fp32):
    options = {"logit_bias": {BOS_ID: 100}}
    completion = pipeline.complete("Hello", stop=["<|im_start|>"], **options)
    assert (completion.text, completion.finish_reason, completion.tokens_out) == ("", "stop", 1)

    engine = og.Engine(og.Model(tiny_fp32, threads=1))
    request = engine.create_request()
    turn = og.TurnOptions(request)
    turn.set_search_options(**options)
    turn.set_stop_strings(["<|im_start|><|im_start|>"])
    request.begin_turn([5, 6], turn)
    events = []
    while engine.has_pending_requests():
        events += [(event.token, event.finish_reason) for event in engine.run(engine.create_event_buffer(8))]
    assert events == [(BOS_ID, og.FinishReason.NONE), (BOS_ID, og.FinishReason.STOP_STRING)]


@pytest.mark.parametrize("bos", [None, -1, VOCAB_SIZE, 7, 7.0, [7, 8]])
def test_a_model_and_its_tokenizer_have_the_same_bos(tiny_fp32, bos):
    config = og.Config(tiny_fp32)
    config.overlay({"model": {"bos_token_id": bos}})
    model = og.Model(config, threads=1)
    assert og.Tokenizer(model).bos_token_id == og.Tokenizer(config).bos_token_id == model.bos_token_id


@pytest.mark.parametrize("saved", ['{"bos_token_id": 9}', '{"eos_token_id": [4, 5], "pad_token_id": 999}'])
def test_a_checkpoints_tokenizer_has_its_models_ids(tiny_checkpoint, tmp_path, saved):
    folder = shutil.copytree(tiny_checkpoint, tmp_path / "checkpoint")
    (folder / "generation_config.json").write_text(saved, encoding="utf-8")
    tokenizer, model = og.Tokenizer(folder), og.Model(folder, threads=1)
    assert (tokenizer.bos_token_id, tokenizer.pad_token_id) == (model.bos_token_id, model.pad_token_id)
    assert tokenizer.eos_token_ids.tolist() == model.eos_token_ids
