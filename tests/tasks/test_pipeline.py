import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pytest
from tokenizers import Tokenizer

import ortgen as og
from ortgen.tasks.text.pipeline import batcher_of
from support.checkpoints import CONTEXT_LENGTH, EOS_ID
from support.oracle import log_softmax

PROMPT = "The quick brown fox"


@pytest.fixture(scope="module")
def pipeline(tiny_fp32):
    return og.Pipeline(tiny_fp32, threads=1)


@pytest.fixture(scope="module")
def vocabulary(tiny_fp32):
    return Tokenizer.from_file(str(tiny_fp32 / "tokenizer.json"))


def test_complete_gives_the_oracles_text_and_logits(pipeline, vocabulary, tiny_oracle):
    prompt = vocabulary.encode(PROMPT).ids
    tokens = tiny_oracle.greedy(prompt, 20)
    result = pipeline.complete(PROMPT, max_new_tokens=20, return_logits=True)
    assert (result.text, result.finish_reason) == (vocabulary.decode(tokens), "length")
    assert (result.tokens_in, result.tokens_out, list(result.tokens)) == (len(prompt), 20, prompt + tokens)
    assert result.tokens_per_s == pytest.approx(20_000 / result.latency_ms)
    np.testing.assert_allclose(result.logits, tiny_oracle.logits(prompt + tokens), atol=1e-3)
    assert pipeline.complete(np.array(prompt), max_new_tokens=20).text == result.text


def test_messages_and_system_go_through_the_template(pipeline, vocabulary):
    expected = "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n"
    user = {"role": "user", "content": [{"type": "text", "text": "U"}]}
    for prompt, system in [("U", "S"), ([user], "S"), ([{"role": "system", "content": "S"}, user], None)]:
        result = pipeline.complete(prompt, system=system, max_new_tokens=1)
        assert list(result.tokens[: result.tokens_in]) == vocabulary.encode(expected).ids


def test_without_a_template_the_system_text_goes_first(tiny_fp32, vocabulary, tmp_path):
    folder = shutil.copytree(tiny_fp32, tmp_path / "model", ignore=shutil.ignore_patterns("*.jinja", "tokenizer_c*"))
    result = og.Pipeline(folder, threads=1).complete("U", system="S", max_new_tokens=1)
    assert list(result.tokens[: result.tokens_in]) == vocabulary.encode("S\nU").ids


def test_why_it_ends(pipeline):
    at_end_token = pipeline.complete(PROMPT, logit_bias={EOS_ID: 100})
    assert (at_end_token.text, at_end_token.finish_reason, at_end_token.tokens_out) == ("", "stop", 0)
    at_context = pipeline.complete([5] * (CONTEXT_LENGTH - 3), max_new_tokens=None, logit_bias={EOS_ID: -100})
    assert (at_context.finish_reason, at_context.tokens_out) == ("length", 3)


def test_streams_join_to_the_text_whatever_the_stop_string(pipeline):
    text = pipeline.complete(PROMPT, max_new_tokens=30).text
    for stop in [*(text[start : start + 7] for start in range(0, len(text) - 7, 5)), text[-3:] + "never"]:
        stream = pipeline.stream(PROMPT, max_new_tokens=30, stop=stop)
        assert "".join(stream) == stream.completion.text == text.partition(stop)[0]
        assert stream.completion.finish_reason == ("stop" if stop in text else "length")


def test_a_sampling_option_turns_sampling_on(pipeline):
    def text(**options):
        return pipeline.complete(PROMPT, max_new_tokens=20, **options).text

    assert (
        text(temperature=1, random_seed=1) == text(temperature=1, random_seed=1) != text(temperature=1, random_seed=2)
    )
    assert text(temperature=0) == text(temperature=1, do_sample=False) == text()


def test_top_k_0_samples_though_the_config_has_no_top_p(pipeline, tiny_fp32, tmp_path):
    path = shutil.copytree(tiny_fp32, tmp_path / "model") / "genai_config.json"
    path.write_text(json.dumps(json.loads(path.read_text(encoding="utf-8")) | {"search": {}}))
    options = {"max_new_tokens": 20, "top_k": 0, "random_seed": 1}
    text = og.Pipeline(path.parent, threads=1).complete(PROMPT, **options).text
    assert text == pipeline.complete(PROMPT, **options).text != pipeline.complete(PROMPT, max_new_tokens=20).text


def test_beams_equal_the_generators(pipeline):
    params = og.GeneratorParams(pipeline.model)
    params.set_search_options(num_beams=3, max_new_tokens=8)
    params.input_ids = pipeline.tokenizer.encode(PROMPT)
    result = pipeline.complete(PROMPT, num_beams=3, max_new_tokens=8)
    assert list(result.tokens) == pipeline.model.generate(params)[0]
    assert result.text != pipeline.complete(PROMPT, max_new_tokens=8).text


def test_guidance(pipeline):
    schema = {"type": "array", "items": {"enum": ["é", 7]}, "minItems": 2, "maxItems": 3}
    for seed in range(4):
        jsonschema.validate(
            json.loads(pipeline.complete("x", json_schema=schema, top_k=9, random_seed=seed).text), schema
        )
    assert re.fullmatch(r"[0-9]{3}-[ab]", pipeline.complete(PROMPT, regex="[0-9]{3}-[ab]").text)
    assert pipeline.complete(PROMPT, lark_grammar='start: "yes" | "no"').text in ("yes", "no")


def test_speculation_changes_nothing(tiny_fp32, tiny_int8):
    options = {"max_new_tokens": 80, "logit_bias": {70: 100, 71: 99}}  # repetitive, so that lookup has work
    plain = og.Pipeline(tiny_fp32, threads=1, lookup=False).complete(PROMPT, **options).tokens
    for guessing in (
        og.Pipeline(tiny_fp32, threads=1),
        og.Pipeline(tiny_fp32, threads=1, lookup=False, draft=tiny_int8),
    ):
        assert guessing.complete(PROMPT, **options).tokens == plain
        assert batcher_of(guessing).engine.speculative_stats()["draft_tokens_proposed"]


@pytest.mark.parametrize(
    ("options", "guesses"), [({}, True), ({"tuned": False}, False), ({"tuned": False, "lookup": True}, True)]
)
def test_lookup_is_on_by_default_only_where_it_is_exact(tiny_int8, options, guesses):
    pipeline = og.Pipeline(tiny_int8, threads=1, **options)
    pipeline.complete(PROMPT, max_new_tokens=40, logit_bias={70: 100})
    assert bool(batcher_of(pipeline).engine.speculative_stats()["draft_tokens_proposed"]) == guesses


def test_threads_share_one_pipeline_from_its_first_use(tiny_fp32, pipeline):
    def ask(whom, seed):
        return whom.complete(PROMPT * (seed + 1), max_new_tokens=40, temperature=1, random_seed=seed).text

    shared = og.Pipeline(tiny_fp32, threads=1)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, [shared] * 12, range(12))) == [ask(pipeline, seed) for seed in range(12)]


def test_streams_interleave_and_a_dropped_one_stops(pipeline):
    expected = pipeline.complete(PROMPT, max_new_tokens=30).text
    kept, dropped = pipeline.stream(PROMPT, max_new_tokens=30), pipeline.stream("Hello", min_new_tokens=400)
    first = next(kept)
    next(dropped)
    with pytest.raises(RuntimeError, match="after its last piece"):
        _ = kept.completion
    del dropped
    assert first + "".join(kept) == expected
    assert not batcher_of(pipeline).engine.has_pending_requests()


def test_score_is_the_oracles(pipeline, vocabulary, tiny_oracle):
    rows = [vocabulary.encode(PROMPT).ids, list(range(3, 300)), [7], []]
    scores = pipeline.score([PROMPT, np.array(rows[1]), rows[2], ""], batch_size=2)
    assert [len(score) for score in scores] == [len(rows[0]) - 1, 296, 0, 0]
    for row, score in zip(rows[:2], scores, strict=False):
        np.testing.assert_allclose(
            score, log_softmax(tiny_oracle.logits(row))[np.arange(len(row) - 1), row[1:]], atol=1e-3
        )


def test_available_and_id_load_nothing(tiny_fp32, tmp_path, monkeypatch):
    monkeypatch.setenv("ORTGEN_MODEL", str(tiny_fp32))
    assert (og.Pipeline("").id, og.Pipeline().available()) == (str(tiny_fp32), True)
    monkeypatch.delenv("ORTGEN_MODEL")
    late = og.Pipeline(tmp_path / "late", threads=1)
    assert not late.available()
    assert not og.Pipeline().available()
    with pytest.raises(RuntimeError, match="ORTGEN_MODEL"):
        og.Pipeline().complete("Hi")
    with pytest.raises(RuntimeError, match="late"):
        late.complete("Hi")
    shutil.copytree(tiny_fp32, tmp_path / "late")
    assert late.available()
    assert late.complete("Hi", max_new_tokens=1).tokens_out == 1


@pytest.mark.parametrize(
    "prompt, options, message",
    [
        ("", {}, "prompt is empty"),
        (None, {}, "a prompt is a str"),
        (["a", "b"], {}, "list of dicts"),
        ([5, 9999], {}, "9999"),
        ([5] * CONTEXT_LENGTH, {}, f"{CONTEXT_LENGTH} tokens"),
        ("a", {"temprature": 1}, "temprature"),
        ("a", {"temperature": float("nan")}, "temperature"),
        ("a", {"max_new_tokens": -1}, "max_new_tokens"),
        ("a", {"stop": [""]}, "empty"),
        ("a", {"regex": "a", "json_schema": {}}, "not both"),
        ("a", {"json_schema": {"type": "nonsense"}}, "nonsense"),
        ("a", {"num_beams": 2, "num_return_sequences": 2}, "one text"),
    ],
)
def test_bad_input_leaves_it_usable(pipeline, prompt, options, message):
    with pytest.raises(ValueError, match=message):
        pipeline.complete(prompt, **options)
    assert pipeline.complete(PROMPT, max_new_tokens=2).tokens_out == 2


def test_a_failure_in_the_engine_keeps_its_type(pipeline):
    banned = dict.fromkeys(range(pipeline.model.vocab_size), -np.inf)
    with pytest.raises(og.ArgumentError, match="no token can come next"):
        pipeline.complete(PROMPT, logit_bias=banned)


def test_beams_stream_one_piece_and_reuse_the_cached_prompt(pipeline):
    pipeline.complete(PROMPT, max_new_tokens=1)
    stream = pipeline.stream(PROMPT, num_beams=3, max_new_tokens=8)
    assert list(stream) == [stream.completion.text]
    assert stream.completion.tokens_cached == stream.completion.tokens_in - 1


def test_the_tokenizer_that_it_hands_out_is_the_one_that_it_uses(tiny_fp32):
    pipeline, search = og.Pipeline(tiny_fp32, threads=1), {"max_new_tokens": 1, "logit_bias": {1: 99}}
    assert pipeline.complete(PROMPT, **search).text == ""
    pipeline.tokenizer.update_options(skip_special_tokens=False)
    assert pipeline.complete(PROMPT, **search).text == pipeline.tokenizer.decode([1]) != ""
    assert pipeline.model is pipeline.model


@pytest.mark.parametrize(("options", "message"), [({"do_sample": True}, "cannot sample"), ({"regex": "a"}, "guidance")])
def test_what_beams_cannot_do_raises_at_the_call(pipeline, options, message):
    with pytest.raises(og.ArgumentError, match=message):
        pipeline.stream(PROMPT, num_beams=2, **options)


def test_a_prompt_is_one_row_whatever_the_batch_size(pipeline, tiny_fp32, tmp_path):
    file = shutil.copytree(tiny_fp32, tmp_path / "model") / "genai_config.json"
    config = json.loads(file.read_text(encoding="utf-8"))
    config["search"]["batch_size"] = 2
    file.write_text(json.dumps(config))
    for beams in (1, 3):
        options = {"num_beams": beams, "max_new_tokens": 6}
        expected = pipeline.complete(PROMPT, **options).tokens
        assert pipeline.complete(PROMPT, batch_size=2, **options).tokens == expected
        assert og.Pipeline(file.parent, threads=1).complete(PROMPT, **options).tokens == expected
