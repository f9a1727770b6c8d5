"""A random model writes noise, so any order in its output comes from the grammar."""

import json
import re
import subprocess
import sys

import jsonschema
import pytest

import ortgen as og
from support.generation import begin, continuation, drain, finish, make_params, start, tokens_of

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 6},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "pets": {"type": "array", "items": {"enum": ["cat", "dog"]}, "maxItems": 3},
    },
    "required": ["name", "age", "pets"],
    "additionalProperties": False,
}
PHONE = r"\([0-9]{3}\) [0-9]{4}"


@pytest.fixture(scope="module")
def tokenizer(int4):
    return og.Tokenizer(int4)


def guided(model, guidance, seed=0, **options):
    return continuation(model, [5], 200, guidance=guidance, do_sample=True, random_seed=seed, **options)


@pytest.mark.parametrize("schema", [SCHEMA, json.dumps(SCHEMA)], ids=["dict", "text"])
def test_every_reply_fits_the_schema(int4, tokenizer, schema):
    replies = {tokenizer.decode(guided(int4, ("json_schema", schema), seed)) for seed in range(15)}
    assert len(replies) > 10
    for reply in replies:
        jsonschema.validate(json.loads(reply), SCHEMA)


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_a_count_may_be_written_as_a_float(int4, tokenizer, form):
    word = {"type": "string", "pattern": "^[a-z]*$", "minLength": 3.0, "maxLength": 3.0}
    schema = {"type": "array", "items": word, "minItems": 2.0, "maxItems": 2.0}
    jsonschema.Draft202012Validator.check_schema(schema)
    assert list(map(len, json.loads(tokenizer.decode(guided(int4, ("json_schema", form(schema))))))) == [3, 3]
    with pytest.raises(og.ArgumentError, match="minItems"):
        guided(int4, ("json_schema", form(schema | {"minItems": 1.5})))


def test_regex_and_lark(int4, tokenizer):
    assert re.fullmatch(PHONE, tokenizer.decode(guided(int4, ("regex", PHONE))))
    grammar = 'start: ("yes" | "no") " because " /[a-z]{5}/'
    assert re.fullmatch("(yes|no) because [a-z]{5}", tokenizer.decode(guided(int4, ("lark_grammar", grammar))))


def test_a_finished_grammar_overrules_the_minimum_length(int4, tokenizer):
    assert tokenizer.decode(guided(int4, ("regex", "ok"), min_length=50)) == "ok"
    assert len(guided(int4, ("regex", "[0-9]*"), min_new_tokens=30, logit_bias={2: 100})) == 30


def test_each_row_of_a_batch_has_its_own_place_in_the_grammar(int4, tokenizer):
    generator = start(int4, [[5], [6], [7]], guidance=("json_schema", SCHEMA), do_sample=True, random_seed=0)
    finish(generator)
    for row in range(3):
        jsonschema.validate(json.loads(tokenizer.decode(generator.get_sequence(row)[1:])), SCHEMA)


def test_rewinding_and_appending(int4, tokenizer):
    generator = start(int4, [5], guidance=("regex", PHONE), do_sample=True)
    for length in (4, 1):
        finish(generator)
        generator.rewind_to(length)
        assert re.fullmatch(PHONE, tokenizer.decode(finish(generator)[1:]))
    generator.append_tokens([6])
    length = generator.token_count()
    assert re.fullmatch(PHONE, tokenizer.decode(finish(generator)[length:]))


def test_dictated_tokens_share_a_pass_and_change_nothing(int4):
    generator = start(int4, [5], guidance=("json_schema", SCHEMA, True), do_sample=True, random_seed=3)
    assert finish(generator)[1:] == guided(int4, ("json_schema", SCHEMA), seed=3)
    assert generator.get_speculative_stats()["draft_tokens_accepted"] > 10


def test_guidance_in_an_engine_lasts_one_turn(int4):
    engine = og.Engine(int4)
    engine.set_speculative_options(ngram_size=2)
    request, turn = engine.create_request(), og.TurnOptions(engine)
    turn.set_search_options(do_sample=True, random_seed=3)
    turn.set_guidance("json_schema", SCHEMA)
    request.begin_turn([5], turn)
    reply = tokens_of(drain(engine), request)
    assert reply == guided(int4, ("json_schema", SCHEMA), seed=3)
    begin(engine, [6], 9, request=request)
    assert tokens_of(drain(engine), request) == continuation(int4, [5, *reply, 6], 9)


def test_guidance_can_be_lifted(int4):
    params = make_params(int4, guidance=("regex", "a"), max_length=9)
    params.set_guidance("", "")
    params.input_ids = [5]
    assert int4.generate(params)[0][1:] == continuation(int4, [5], 8)


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        ("yaml", "a", "got 'yaml'"),
        ("regex", "(", "regex is not valid"),
        ("regex", 5, "must be a string"),
        ("json_schema", "{", "json_schema is not valid"),
        ("json_schema", {"type": "fruit"}, "fruit"),
        ("json_schema", None, "json_schema is not valid"),
        ("lark_grammar", "start: missing", "missing"),
        ("json_schema", {"$ref": "#"}, "allows no text"),
        ("json_schema", {"const": 1 - 2**63}, "least integer"),
        ("json_schema", {"type": "integer", "minimum": -1e19, "maximum": -1e19}, "least integer"),
        ("json_schema", {"properties": {"<a>": {"const": -(2**63)}, "<b>": {"pattern": "(?P<c>d)"}}}, "least integer"),
    ],
)
def test_a_bad_grammar_is_refused_at_once(int4, kind, data, message):
    with pytest.raises(og.ArgumentError, match=message):
        og.GeneratorParams(int4).set_guidance(kind, data)


def test_a_chain_that_overflows_the_stack_is_refused_and_a_long_list_is_not(int4, tokenizer):
    chain = "".join(f"r{link}: r{link + 1}\n" for link in range(20_000))
    with pytest.raises(og.ArgumentError, match="too deep"):
        og.GeneratorParams(int4).set_guidance("lark_grammar", f'start: <|im_start|> <[380]> r0\n{chain}r20000: "a"')
    words = [f"word{number}" for number in range(1000)]
    assert json.loads(tokenizer.decode(guided(int4, ("json_schema", {"enum": words})))) in words


def test_a_grammar_that_takes_too_long_to_compile_is_refused(int4, monkeypatch):
    monkeypatch.setattr("ortgen.text.grammar_trial.CPU_SECONDS", 1)
    tags = [{"enum": [f"{kind}-{n}" for n in range(40)]} for kind in range(1200)]  # Each pair is compared.
    slow = {"oneOf": [{"type": "object", "required": ["tag"], "properties": {"tag": tag}} for tag in tags]}
    with pytest.raises(og.ArgumentError, match="takes over 1 seconds to compile"):
        og.GeneratorParams(int4).set_guidance("json_schema", slow)


@pytest.mark.parametrize(("name", "value"), [("frozen", True), ("executable", None), ("executable", "/gone/python")])
def test_a_program_that_cannot_start_python_compiles_without_a_trial(int4, monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    og.GeneratorParams(int4).set_guidance("json_schema", {"enum": list(range(2000))})
    with pytest.raises(og.ArgumentError, match="may have a number below the least integer"):
        og.GeneratorParams(int4).set_guidance("json_schema", {"const": -(2**63)})


def test_an_error_does_not_quote_a_whole_grammar(int4):
    with pytest.raises(og.ArgumentError, match="nested parentheses") as refusal:
        og.GeneratorParams(int4).set_guidance("regex", "(" * 2000 + ")" * 2000)
    assert len(str(refusal.value)) < 1200


EXITS_INSIDE_A_GRAMMAR = """
import sys, threading
import ortgen as og

pipeline = og.Pipeline(sys.argv[1], threads=1)
started = threading.Semaphore(0)

def for_ever(**guidance):
    while True:
        pipeline.complete("a", max_new_tokens=2, **guidance)
        started.release()

slow_to_compile = {"json_schema": {"properties": {str(name): {} for name in range(200)}}}
slow_to_follow = {"regex": "x" + "a?" * 250}
for guidance in [slow_to_compile, slow_to_follow] * 3:
    threading.Thread(target=for_ever, kwargs=guidance, daemon=True).start()
started.acquire()
"""


def test_exiting_while_threads_compile_and_follow_grammars(tiny_int4):
    result = subprocess.run([sys.executable, "-c", EXITS_INSIDE_A_GRAMMAR, tiny_int4], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
