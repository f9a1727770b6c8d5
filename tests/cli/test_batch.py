import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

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
    return [json.loads(line) for line in Path("out.jsonl").read_bytes().splitlines()]


@pytest.fixture
def batch(cli, pipeline):
    return lambda *options: cli("batch", pipeline.id, "in.jsonl", "-o", "out.jsonl", "-n", 5, *options)


@pytest.mark.parametrize(
    "encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-32", "\n")]
)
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
    Path("in.jsonl").write_text(lines_of([{"prompt": "Hi", "logit_bias": {"70": 100}}]))
    assert batch()[0] == 0
    assert results()[0]["text"] == pipeline.tokenizer.decode([70] * 5)


def test_text_is_not_taken_for_messages(batch):
    Path("in.jsonl").write_text(lines_of([{"messages": "Hi"}]))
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


def test_a_json_array_is_one_error(batch):
    Path("in.jsonl").write_text(json.dumps(REQUESTS, indent=2))
    status, _, err = batch()
    assert (status, err.count("\n"), "JSON array" in err) == (1, 1, True)


def test_it_resumes_after_a_kill(batch, pipeline):
    Path("in.jsonl").write_text(lines_of({"prompt": f"Hello {i}", "max_new_tokens": 40} for i in range(400)))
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


def test_a_compressed_file_is_one_error(batch):
    Path("in.jsonl").write_bytes(gzip.compress(lines_of(REQUESTS).encode()))
    status, _, err = batch()
    assert (status, err.count("\n"), "in.jsonl is binary" in err, Path("out.jsonl").exists()) == (1, 1, True, False)


def test_a_line_of_zero_bytes_fails_alone(batch):
    Path("in.jsonl").write_bytes(b'{"prompt": "Hi"}\n\0\0\0')
    assert batch()[0] == 1
    assert ["error" in result for result in results()] == [False, True]
