import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ortgen.tasks.ray_data import Completer
from support.checkpoints import make_checkpoint
from support.server import wait_until

REQUESTS = [
    {"id": "a", "prompt": "Hello\u2028é", "max_new_tokens": 30},
    {"messages": [{"role": "user", "content": "Hi"}], "metadata": {"k": [1]}},
    {"prompt": "Why", "temperature": 1, "random_seed": 3, "stop": ["e"]},
    {"prompt": "Why", "num_beams": 2},
]


def lines_of(requests):
    return "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in requests)


def results():
    return [json.loads(line, parse_constant=pytest.fail) for line in Path("out.jsonl").read_bytes().splitlines()]


@pytest.fixture
def batch(cli, pipeline):
    return lambda *options: cli("batch", pipeline.id, "in.jsonl", "-o", "out.jsonl", "-n", 5, *options)


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_results_are_the_pipelines_in_input_order(batch, pipeline, encoding, newline):
    Path("in.jsonl").write_text("\n" + lines_of(REQUESTS) + " \n", encoding, newline=newline)
    assert batch()[0] == 0
    assert [result["line"] for result in results()] == [2, 3, 4, 5]
    for request, result in zip(REQUESTS, results(), strict=True):
        options = {"max_new_tokens": 5} | request
        assert [result.get(name) for name in ("id", "metadata")] == [options.pop(n, None) for n in ("id", "metadata")]
        expected = pipeline.complete(options.pop("prompt", None) or options.pop("messages"), **options)
        assert (result["text"], result["finish_reason"]) == (expected.text, expected.finish_reason)
    assert sorted(path.name for path in Path().iterdir()) == ["in.jsonl", "out.jsonl", "stdin"]


def test_logit_bias_takes_the_keys_that_json_has(batch, pipeline):
    Path("in.jsonl").write_text(lines_of([{"prompt": "Hi", "logit_bias": {"70": 100}}]), encoding="utf-8")
    assert batch()[0] == 0
    assert results()[0]["text"] == pipeline.tokenizer.decode([70] * 5)


def test_text_is_not_taken_for_messages(batch):
    Path("in.jsonl").write_text(lines_of([{"messages": "Hi"}]), encoding="utf-8")
    assert batch()[0] == 1
    assert "must be a list" in results()[0]["error"]


def test_bad_lines_are_reported_by_number_and_retried_once_fixed(batch):
    bad = [
        b"{",
        b"[1]",
        b'{"text": "a"}',
        b'{"prompt": "caf\xe9"}',
        b'{"prompt": "a", "colour": 1}',
        b'{"prompt": [999]}',
    ]
    good = b'{"prompt": "Hi"}'
    Path("in.jsonl").write_bytes(b"\n".join([good, *bad, good]))
    status, _, err = batch()
    assert status == 1
    for line, cause in enumerate(["not valid JSON", "an object", '"prompt"', "UTF-8", "colour", "999"], 2):
        assert cause in results()[line - 1]["error"]
        assert f"in.jsonl: line {line}: {results()[line - 1]['error']}" in err
    Path("in.jsonl").write_bytes(b"\n".join([good] * 8))
    status, _, err = batch()
    assert (status, "Resuming: 2 of 8" in err) == (0, True)
    assert [result["text"] for result in results()] == [results()[0]["text"]] * 8


@pytest.mark.parametrize(("value", "remedy"), [(REQUESTS, "jq -c '.[]'"), (REQUESTS[1], "jq -c .")])
def test_indented_json_is_one_error(batch, value, remedy):
    Path("in.jsonl").write_text(json.dumps(value, indent=2))
    status, _, err = batch()
    assert (status, err.count("\n"), remedy in err) == (1, 1, True)


def test_it_resumes_after_a_kill(batch, pipeline):
    Path("in.jsonl").write_text(
        lines_of({"prompt": f"Hello {i}", "max_new_tokens": 40} for i in range(400)), encoding="utf-8"
    )
    output = Path("out.jsonl")
    with subprocess.Popen(
        [sys.executable, "-m", "ortgen", "batch", pipeline.id, "in.jsonl", "-o", output, "-n", "5"]
    ) as run:
        wait_until(lambda: output.exists() and output.read_bytes().count(b"\n") > 3)
        run.kill()
    # A mark on one finished line shows that it is not done again, and the last is cut short.
    output.write_bytes(output.read_bytes().replace(b'"text"', b'"mark": 1, "text"', 1)[:-9])
    assert batch()[0] == 0
    resumed = results()
    assert sum(result.pop("mark", 0) for result in resumed) == 1
    assert batch("--overwrite")[0] == 0
    assert resumed == results()


def test_other_results_are_never_overwritten_or_mixed_in(batch, cli, pipeline):
    Path("in.jsonl").write_text(lines_of(REQUESTS), "utf-8")
    batch()
    ours = Path("out.jsonl").read_bytes()
    for content, options in [(ours, ["-n", 6]), (b"my notes", []), (b'{"error": "my own log"}\n', [])]:
        Path("out.jsonl").write_bytes(content)
        status, _, err = batch(*options)
        assert (status, "--overwrite" in err, Path("out.jsonl").read_bytes()) == (1, True, content)
    assert "would overwrite the input" in cli("batch", pipeline.id, "in.jsonl", "-o", "./in.jsonl", "--overwrite")[2]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-32"),
        lambda text: text.encode("utf-16-le"),
    ],
    ids=["gzip", "utf-32", "utf-16-le"],
)
def test_a_file_that_is_not_text_is_one_error(batch, save):
    Path("in.jsonl").write_bytes(save("\n" + lines_of(REQUESTS)))
    status, _, err = batch()
    assert (status, err.count("\n"), "in.jsonl is binary" in err, Path("out.jsonl").exists()) == (1, 1, True, False)


def test_a_line_of_zero_bytes_fails_alone(batch):
    Path("in.jsonl").write_bytes(b'{"prompt": "Hi"}\n\0\0\0')
    assert batch()[0] == 1
    assert ["error" in result for result in results()] == [False, True]


HI = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize("empty", [None, float("nan"), ""])
def test_an_empty_cell_is_an_absent_field(batch, pipeline, empty):
    columns = dict.fromkeys(["prompt", "messages", "regex", "stop", "max_new_tokens", "temperature", "notes"], empty)
    columns["system"] = None if empty == "" else empty
    Path("in.jsonl").write_text(lines_of([columns | {"prompt": "Hi"}, columns | {"messages": HI}]), encoding="utf-8")
    assert batch("--system", "Be brief.", "--regex", "[a-z]{40}")[0] == 0
    expected = pipeline.complete(HI, system="Be brief.", regex="[a-z]{40}", max_new_tokens=5)
    assert [(result["text"], result["tokens_in"]) for result in results()] == [(expected.text, expected.tokens_in)] * 2


def test_values_as_tables_export_them(batch):
    clean = [
        {"prompt": [70, 71], "max_new_tokens": 3, "random_seed": 1, "do_sample": True},
        {"messages": HI, "temperature": 0.5, "do_sample": True, "random_seed": 2, "logit_bias": {"70": 3}},
        {"messages": HI, "logit_bias": {"70": 100}},
    ]
    exported = [
        {"prompt": [70.0, 71.0], "max_new_tokens": 3.0, "random_seed": 1.0, "do_sample": 1.0},
        {name: json.dumps(value).replace("true", "TRUE") for name, value in clean[1].items()},
        {"messages": [HI[0] | {"name": None, "tool_calls": None}], "logit_bias": {"70": 100, "71": None}},
    ]
    Path("in.jsonl").write_text(lines_of(clean + exported), encoding="utf-8")
    assert batch()[0] == 0
    answers = [(result["text"], result["tokens_in"], result["tokens_out"]) for result in results()]
    assert answers[3:] == answers[:3]


def test_a_field_that_cannot_be_read_is_named(batch):
    causes = [
        ({"category": "geo"}, 'unknown field "category"; put your own data in "metadata"'),
        ({"max_tokens": 3}, 'did you mean "max_new_tokens"'),
        ({"seed": 3}, 'did you mean "random_seed"'),
        ({"temperature": "0,7"}, "temperature"),
        ({"max_new_tokens": 2.5}, "max_new_tokens"),
        ({"top_k": float("inf")}, "top_k"),
        ({"prompt": None}, '"prompt"'),
        *(({name: 4}, name) for name in ("prompt", "system", "stop", "regex", "json_schema", "logit_bias")),
    ]
    Path("in.jsonl").write_text(
        lines_of({"prompt": "Hi"} | fields for fields, _ in [*causes, ({}, "")]), encoding="utf-8"
    )
    assert batch()[0] == 1
    *failed, good = results()
    assert "error" not in good
    for result, (_, cause) in zip(failed, causes, strict=True):
        assert cause in result["error"]


def test_numbers_that_json_lacks_are_copied_as_null(batch):
    Path("in.jsonl").write_text('{"prompt": "Hi", "id": NaN, "metadata": {"a": [-Infinity, 1e999, 2.5]}}')
    assert batch()[0] == 0
    assert (results()[0]["id"], results()[0]["metadata"]) == (None, {"a": [None, None, 2.5]})


def test_the_ray_callable_reads_a_tables_columns(pipeline):
    """The columns are as Ray Data gives them, but no Ray runs."""
    messages = np.array([HI[0] | {"name": None}], object)
    table = {
        "prompt": np.array(["Hi", None, np.nan, None], object),
        "messages": np.array([None, messages, messages, None], object),
        "max_new_tokens": np.array([2.0, np.nan, 3.0, 1.0]),
        "temperature": np.array([21.5] * 4),  # The weather's: not one of the option columns.
    }
    output = Completer(pipeline.id, {"max_new_tokens": 5}, option_columns=["max_new_tokens"], threads=1)(table)
    expected = [pipeline.complete(prompt, max_new_tokens=n).text for prompt, n in [("Hi", 2), (HI, 5), (HI, 3)]]
    assert output["text"].tolist() == [*expected, ""]
    assert ['"prompt"' in error for error in output["error"]] == [False, False, False, True]


def change_a_weight(folder):
    with (folder / "model.onnx.data").open("r+b") as file:
        file.seek(40_000)
        file.write(np.float32(0.123).tobytes())


def change_json(name, old, new):
    return lambda folder: (folder / name).write_text(
        (folder / name).read_text(encoding="utf-8").replace(old, new, 1), encoding="utf-8"
    )


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (change_a_weight, []),
        (change_json("genai_config.json", '"search": {', '"search": {"min_new_tokens": 3,'), []),
        (change_json("tokenizer_config.json", "assistant", "model"), []),
        (lambda _: change_json("tokenizer_config.json", "assistant", "model")(Path("other")), ["--tokenizer=other"]),
    ],
)
def test_it_does_not_resume_with_another_model(cli, tiny_fp32, change, options):
    model, _ = (shutil.copytree(tiny_fp32, Path(name)) for name in ("model", "other"))
    Path("in.jsonl").write_text(lines_of(REQUESTS[:1]), "utf-8")
    assert cli("batch", model, "in.jsonl", "-o", "out.jsonl")[0] == 0
    before = Path("out.jsonl").read_bytes()
    change(model)
    Path("in.jsonl").write_text(lines_of(REQUESTS[:2]), "utf-8")
    status, _, err = cli("batch", model, "in.jsonl", "-o", "out.jsonl", *options)
    assert (status, "came from another model" in err, Path("out.jsonl").read_bytes()) == (1, True, before)


def test_a_checkpoint_resumes_once_copied_but_not_once_retrained(cli, monkeypatch, tmp_path):
    def run(folder):
        return cli("batch", folder, "in.jsonl", "-o", "out.jsonl", "-n", 2)[2]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("in.jsonl").write_text(lines_of(REQUESTS[:1]), "utf-8")
    Path("first").mkdir()
    run(make_checkpoint(tmp_path / "first"))
    copy = shutil.copytree("first", tmp_path / "copy", copy_function=shutil.copy)
    assert "Resuming: 1 of 1" in run(copy)
    assert "another model" in run(make_checkpoint(copy, seed=1))


def test_overwriting_on_a_full_disk_keeps_the_old_results_and_resumes(batch, cli_on_full_disk, pipeline):
    Path("in.jsonl").write_text(lines_of({"prompt": f"Hello {i}"} for i in range(20)), encoding="utf-8")
    Path("real.jsonl").write_text("old results")
    Path("real.jsonl").chmod(0o600)
    Path("out.jsonl").symlink_to("real.jsonl")
    command = ["batch", pipeline.id, "in.jsonl", "-o", "out.jsonl", "-n", 5, "--overwrite"]
    assert cli_on_full_disk(1000, *command) == (1, "ortgen: error: out.jsonl: File too large\n")
    assert "--overwrite" in batch("-n", 6)[2]  # Only the batch that was told to overwrite may go on to.
    assert Path("out.jsonl").read_text(encoding="utf-8") == "old results"
    status, _, err = batch()
    assert (status, "Resuming" in err, [result["line"] for result in results()]) == (0, True, [*range(1, 21)])
    assert (Path("out.jsonl").is_symlink(), Path("real.jsonl").stat().st_mode & 0o777) == (True, 0o600)
    assert sorted(path.name for path in Path().iterdir()) == ["in.jsonl", "out.jsonl", "real.jsonl", "stdin"]


def test_a_full_disk_while_ordering_keeps_every_result(batch, cli_on_full_disk, pipeline):
    Path("in.jsonl").write_text(lines_of(REQUESTS), "utf-8")
    batch()
    unordered = b"".join(Path("out.jsonl").read_bytes().splitlines(keepends=True)[::-1])
    Path("out.jsonl").write_bytes(unordered)
    status, err = cli_on_full_disk(100, "batch", pipeline.id, "in.jsonl", "-o", "out.jsonl", "-n", 5)
    assert (status, err.splitlines()[-1]) == (1, "ortgen: error: out.jsonl: File too large")
    assert Path("out.jsonl").read_bytes() == unordered
    assert sorted(path.name for path in Path().iterdir()) == ["in.jsonl", "out.jsonl", "stdin"]
