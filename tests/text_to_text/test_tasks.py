"""Text-to-text models in the Engine, the Pipeline, the commands and the server."""

import json
import re

import numpy as np
import openai
import pytest
import tokenizers

import ortgen as og
from ortgen.cli import main
from support.generation import begin, drain, start, step, tokens_of
from support.server import serve
from support.text_to_text import BOS, PIECES, SOURCES, make_text_to_text, without_end

TOO_LONG = "the source has 49 tokens, but this model reads at most 48"


@pytest.fixture(scope="module")
def bart(folder_of):
    return og.Pipeline(folder_of("bart"), threads=1)


@pytest.fixture(scope="module")
def texts(folder_of, answers):
    """transformers' replies, by the name of the search."""
    decode = tokenizers.Tokenizer.from_file(str(folder_of("bart") / "tokenizer.json")).decode
    return {label: list(map(decode, rows)) for label, rows in answers["bart"].items() if label != "logits"}


@pytest.mark.parametrize(("search", "beams"), [("greedy", {"num_beams": 1}), ("beams", {"num_beams": 4})])
def test_sources_of_different_lengths_share_the_engine(search, beams, model_of, answers):
    engine = og.Engine(model_of("bart", tuned=True), max_batch_size=32)
    requests = [begin(engine, source, 18, **beams) for source in SOURCES]
    events = drain(engine)
    assert [tokens_of(events, request) for request in requests] == [
        without_end(row)[1:] for row in answers["bart"][search]
    ]
    assert {event.request: event.usage.prompt_tokens for event in events} == dict(
        zip(requests, map(len, SOURCES), strict=True)
    )


def test_each_turn_is_a_new_source_and_one_that_is_refused_loses_nothing(model_of, answers):
    engine = og.Engine(model_of("flan", tuned=True))
    request = engine.create_request()
    for index in (0, 2, 0):
        with pytest.raises(og.ArgumentError, match="the source has 400 tokens, but this model reads at most 320"):
            begin(engine, [5] * 400, 18, request=request)
        begin(engine, SOURCES[index], 18, request=request)
        assert tokens_of(drain(engine), request) == without_end(answers["flan"]["greedy"][index])[1:]


def test_a_source_is_encoded_once_for_turns_that_overlap_or_follow(folder_of, tmp_path):
    config = og.Config(folder_of("flan"))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"enable_profiling": str(tmp_path / "run")}}}}))
    engine = og.Engine(og.Model(config, tuned=False))
    requests = [begin(engine, SOURCES[0], 3)]
    step(engine)
    requests += [begin(engine, SOURCES[index], 3) for index in (0, 2)]
    drain(engine)
    requests.append(begin(engine, SOURCES[2], 3))
    drain(engine)
    del engine, requests
    names = [event["name"] for path in tmp_path.glob("run*") for event in json.loads(path.read_text(encoding="utf-8"))]
    assert names.count("encoder.block.0.layer.0.SelfAttention/MultiHeadAttention_kernel_time") == 2


def test_a_pipeline_has_the_checkpoints_defaults(bart, answers, texts):
    for source, row, text in zip(SOURCES, answers["bart"]["defaults"], texts["defaults"], strict=True):
        completion = bart.complete(source)
        assert (completion.text, completion.tokens) == (text, (*source, *without_end(row)[1:]))
        assert (completion.tokens_in, completion.finish_reason) == (len(source), "length" if len(row) == 14 else "stop")
    assert {len(row) == 14 for row in answers["bart"]["defaults"]} == {True, False}


def test_max_new_tokens_replaces_the_checkpoints_max_length(bart):
    for limit, expected in (({}, 12), ({"max_new_tokens": 30}, 29), ({"max_new_tokens": 512}, 46)):
        assert bart.complete(SOURCES[0], min_length=48, num_beams=1, **limit).tokens_out == expected
    assert bart.complete(SOURCES[0], min_length=48, max_new_tokens=30, max_length=10).tokens_out == 8


def test_text_and_messages_are_the_source(bart):
    completion = bart.complete("yes no")
    assert completion.tokens[: completion.tokens_in] == (5, 6, 2)
    assert bart.complete([{"role": "user", "content": "yes no"}]).tokens == completion.tokens
    assert "".join(bart.stream("yes no", num_beams=1)) == bart.complete("yes no", num_beams=1).text


def test_a_source_that_spells_its_bos_still_gets_its_end(tmp_path):
    (make_text_to_text(tmp_path, "bart") / "tokenizer_config.json").write_text('{"bos_token": "<s>"}')
    completion = og.Pipeline(tmp_path, threads=1).complete("<s> yes")
    assert completion.tokens[: completion.tokens_in] == (BOS, 5, 2)


def test_messages_have_the_sources_limit(bart):
    def ask(*lengths, **options):
        messages = [{"role": "user", "content": " ".join(["yes"] * length)} for length in lengths]
        return bart.complete(messages, **options).tokens_in

    assert ask(47) == ask(10, 47, truncate=True) == 48
    assert ask(20, 20, truncate=True) > 40
    for length, complaint in ((48, TOO_LONG), (20000, "has 20001 tokens"), (90000, "has over 50000 tokens, but")):
        with pytest.raises(og.ArgumentError, match=complaint):
            ask(length)


def test_sampling_and_grammars_set_the_default_beams_aside(bart):
    assert len({bart.complete(SOURCES[0], temperature=2.0, random_seed=seed).text for seed in range(4)}) > 1
    for source in SOURCES:
        completion = bart.complete(source, regex="(yes|no) [a-f]{2}")
        assert re.fullmatch("(yes|no) [a-f]{2}", completion.text)
        assert completion.tokens[len(source)] == BOS and PIECES[completion.tokens[len(source) + 1]].startswith("▁")
    assert bart.complete(SOURCES[0], lark_grammar='start: "ab" ~ 3 "."').text == "ababab."
    with pytest.raises(og.ArgumentError, match="guidance needs num_beams=1"):
        bart.complete(SOURCES[0], regex="yes", num_beams=2)


@pytest.mark.parametrize(("regex", "complaint"), [(r"\{a", "requires '{', which"), ("[A-Z]+", "allows no token of")])
def test_a_grammar_that_the_vocabulary_cannot_spell(regex, complaint, bart):
    with pytest.raises(og.ArgumentError, match=f"{complaint} the model's vocabulary"):
        bart.complete(SOURCES[0], regex=regex)


def test_the_logits_of_a_reply(bart, model_of):
    completion = bart.complete(SOURCES[0], return_logits=True)
    generator = start(model_of("bart", tuned=True), SOURCES[0], num_beams=1)
    assert len(completion.logits) == 1 + completion.tokens_out
    generator.append_tokens(completion.tokens[completion.tokens_in :])
    np.testing.assert_allclose(completion.logits[-1], generator.get_logits().ravel(), atol=1e-5)


def test_what_does_not_apply_is_refused(bart, folder_of):
    assert bart.complete([5] * 48).tokens_in == 48
    with pytest.raises(og.ArgumentError, match=TOO_LONG):
        bart.complete("yes " * 47 + "no")
    with pytest.raises(og.ArgumentError, match="cannot score a text"):
        bart.score(["yes no"])
    with pytest.raises(og.ArgumentError, match="a draft model must take nothing but tokens"):
        og.Pipeline(folder_of("bart"), draft=folder_of("bart", "int8")).complete("yes")
    for kind in (og.Encoder, og.Transcriber):
        with pytest.raises(og.ModelError, match="is a text model"):
            kind(folder_of("bart").with_name("checkpoint"))


def test_run_and_batch(bart, folder_of, texts, tmp_path, capsys):
    assert main(["run", str(folder_of("bart")), "yes no", "--quiet"]) == 0
    assert capsys.readouterr().out == bart.complete("yes no").text + "\n"
    (tmp_path / "in.jsonl").write_text(
        "".join(json.dumps({"prompt": row}) + "\n" for row in [*SOURCES, [5] * 49]), encoding="utf-8"
    )
    main(["batch", str(folder_of("bart")), str(tmp_path / "in.jsonl"), "-o", str(tmp_path / "out.jsonl")])
    results = sorted(
        map(json.loads, (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines()), key=lambda row: row["line"]
    )
    assert [row.get("text", row.get("error")) for row in results] == [*texts["defaults"], TOO_LONG]


def test_chat_reads_each_message_by_itself(bart, folder_of, tmp_path, monkeypatch, capsys):
    lines = ["yes no", "abc", " ".join(["yes"] * 47), " ".join(["yes"] * 48)]
    (tmp_path / "typed").write_text("\n".join(lines), encoding="utf-8")
    with (tmp_path / "typed").open() as typed:
        monkeypatch.setattr("sys.stdin", typed)
        assert main(["chat", str(folder_of("bart"))]) != 0
    shown = capsys.readouterr()
    assert re.findall(r"prompt: (\d+) tokens", shown.err) == ["3", "5", "48"] and TOO_LONG in shown.err
    assert shown.out == "".join(bart.complete(line).text + "\n" for line in lines[:3])


def test_bench_and_info_know_the_sources_limit(folder_of, capsys):
    bench = ["bench", str(folder_of("bart")), "--runs", "1", "--new-tokens", "40", "--json", "--prompt-tokens"]
    assert main([*bench, "48"]) == 0 and json.loads(capsys.readouterr().out)["prompt_tokens"] == 48
    assert main([*bench, "49"]) != 0 and TOO_LONG in capsys.readouterr().err
    assert main(["info", str(folder_of("bart")), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["model"]["max_source_length"] == 48


@pytest.mark.filterwarnings("ignore:deprecated")  # the client, of plain completions
def test_the_completions_route(folder_of, texts):
    with serve(folder_of("bart")) as server:

        def complete(prompt=SOURCES, **fields):
            return server.client.completions.create(model="any", prompt=prompt, **fields)

        reply = complete(max_tokens=None, temperature=None)
        assert [choice.text for choice in reply.choices] == texts["defaults"]
        assert reply.usage.prompt_tokens == sum(map(len, SOURCES))
        for search, beams in (("greedy", 1), ("beams", 4)):
            assert [each.text for each in complete(max_tokens=18, extra_body={"num_beams": beams}).choices] == texts[
                search
            ]
        assert "".join(chunk.choices[0].text for chunk in complete(SOURCES[0], stream=True)) == texts["defaults"][0]
        assert len({choice.text for choice in complete(SOURCES[0], n=4, temperature=2, seed=0).choices}) > 1
        assert complete(SOURCES[0], logprobs=2, max_tokens=18).choices[0].text == texts["greedy"][0]
        choice = complete(SOURCES[0], logprobs=1, extra_body={"regex": "yes no"}).choices[0]
        first, *_, end = choice.logprobs.text_offset
        assert (choice.text, end - first) == ("yes no", 6)
        with pytest.raises(openai.BadRequestError, match=TOO_LONG):
            server.client.chat.completions.create(model="any", messages=[{"role": "user", "content": "yes " * 47}])
        refusals = {
            "num_beams above 1 needs n=1": {"n": 2, "extra_body": {"num_beams": 2}},
            "the source has 20001 tokens, but this model reads at most 48": {"prompt": " ".join(["yes"] * 20000)},
            "no log-probabilities for its source": {"echo": True, "logprobs": 1},
            "cannot sample": {"temperature": 1, "extra_body": {"num_beams": 2}},
        }
        for complaint, fields in refusals.items():
            with pytest.raises(openai.BadRequestError, match=complaint):
                complete(**fields)
