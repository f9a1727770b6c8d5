import json
import os
import re
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from ortgen.cli import main
from support.oracle import log_softmax
from support.server import make_served_model
from support.system import WINDOWS, interrupt


def user(text):
    return {"role": "user", "content": text}


def test_run_writes_the_reply_to_stdout_and_the_counts_to_stderr(cli, pipeline):
    expected = pipeline.complete([user("Hello there")], max_new_tokens=12)
    status, out, err = cli("run", pipeline.id, "-n", 12, "Hello there")
    assert (status, out) == (0, expected.text + "\n")
    assert re.fullmatch(rf"prompt: {expected.tokens_in} tokens, .* reply: 12 tokens, [\d.]+ tokens/s.*\n", err)
    raw = pipeline.complete("Hello there", max_new_tokens=12).text
    assert cli("run", pipeline.id, "Hello", "there", "-n", 12, "--raw", "-q") == (0, raw + "\n", "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_run_takes_a_piped_prompt(cli, pipeline, encoding):
    def reply(*prompt, stdin=b""):
        return cli("run", pipeline.id, *prompt, "-n", 12, "-q", stdin=stdin)

    piped = "\r\none\r\ntwo é\r\n \r\n".encode(encoding)
    assert reply(stdin=piped) == reply("-", stdin=piped) == reply("one\ntwo é")
    assert reply("Sum up:", stdin=piped) == reply("Sum up:\n\none\ntwo é")


def test_run_with_a_schema(cli, pipeline):
    Path("schema.json").write_text('{"const": [1]}', "utf-16")
    for schema in ("schema.json", '{"const": [1]}'):
        assert json.loads(cli("run", pipeline.id, "Hi", "--json-schema", schema)[1]) == [1]


def test_chat_remembers_and_reuses_its_cache(cli, pipeline):
    question = "Why is the sky blue? " * 9 + "Why?"
    first = pipeline.complete([user(question)], max_new_tokens=8).text
    turns = [user(question), {"role": "assistant", "content": first}, user("Hello")]
    second = pipeline.complete(turns, max_new_tokens=8).text
    lines = f"{question}\n\nHello\n/clear\n{question}\n/exit\nunread\n"
    status, out, err = cli("chat", pipeline.id, "-n", 8, stdin=lines.encode("utf-8-sig"))
    assert (status, out) == (0, f"{first}\n{second}\n{first}\n")
    assert ["cached" in line for line in err.splitlines()] == [False, True, True]


@pytest.mark.parametrize("command", ["run", "chat", "score -", "batch stdin -o out.jsonl"])
def test_utf16_without_a_mark_is_named(cli, pipeline, command):
    name, *arguments = command.split()
    status, out, err = cli(name, pipeline.id, *arguments, stdin='{"prompt": "Hi"}\n'.encode("utf-16-le"))
    assert (status, out, "UTF-16 without a byte order mark" in err) == (1, "", True)


def test_chat_forgets_the_oldest_turns_when_the_context_is_full(cli, pipeline):
    status, _, err = cli("chat", pipeline.id, "-n", 2, stdin=(b"z" * 200 + b"\n") * 4)
    assert (status, err.count("reply:"), err.count("oldest 2 messages")) == (0, 4, 2)


def test_a_full_chat_drops_enough_for_the_cache_to_serve_many_turns(cli, pipeline):
    _, _, err = cli("chat", pipeline.id, "-n", 2, stdin="".join(f"{i} zzzzzz\n" for i in range(60)).encode())
    turns = re.findall(r"prompt: (\d+) tokens(?:, (\d+) cached)?", err[err.index("context is full") :])
    read_again = [int(cached or 0) < int(length) / 2 for length, cached in turns]
    assert len(turns) > 30
    assert sum(read_again) <= len(turns) / 5


def test_chat_has_help_and_bye(cli, pipeline):
    status, out, err = cli("chat", pipeline.id, stdin=b"/help\n/bye\nunread\n")
    assert (status, out, "/clear" in err, "/bye" in err) == (0, "", True, True)


def test_control_codes_in_names_and_configs_are_spelt_out(cli, tiny_fp32):
    escape, spelt = "\x1b]0;x\x07\x9b\r\u202e", r"\x1b]0;x\x07\x9b"
    folder = shutil.copytree(tiny_fp32, Path("model"))
    config = json.loads((folder / "genai_config.json").read_text())
    config["model"] |= {"type": escape, escape: 1}
    (folder / "genai_config.json").write_text(json.dumps(config))
    with warnings.catch_warnings(action="always"):
        for arguments in (["info", folder], ["score", folder, escape], ["info", folder, escape], ["info", escape]):
            _, out, err = cli(*arguments)
            assert spelt in err
            assert (out + err).replace("\n", "").isprintable()


@pytest.mark.parametrize("scale", [1e6, np.nan])
def test_a_perplexity_that_json_cannot_hold_is_null(cli, tiny_checkpoint, tiny_fp32, scale):
    norm = load_file(tiny_checkpoint / "model.safetensors")["model.norm.weight"]
    for path in shutil.copytree(tiny_fp32, Path("out")).glob("model.onnx*"):
        path.write_bytes(path.read_bytes().replace(norm.tobytes(), (norm * np.float32(scale)).tobytes()))
    status, out, _ = cli("score", "out", "-", "--json", stdin=b"The quick brown fox")
    assert (status, json.loads(out, parse_constant=pytest.fail)["perplexity"]) == (0, None)


def test_converting_onto_a_full_disk_keeps_the_old_model(cli_on_full_disk, tiny_checkpoint, tiny_int8):
    old = shutil.copytree(tiny_int8, Path("old").absolute())
    status, err = cli_on_full_disk(50_000, "convert", tiny_checkpoint, "-o", old, "--precision=fp32")
    assert (status, err.splitlines()[-1]) == (1, f"ortgen: error: cannot write {old}: File too large")
    assert {p.name: p.read_bytes() for p in old.iterdir()} == {p.name: p.read_bytes() for p in tiny_int8.iterdir()}


def test_score_covers_every_token_once(cli, pipeline, tiny_oracle):
    text = "The quick brown fox jumps over the lazy dog.\nWhy? " * 3
    tokens = pipeline.tokenizer.encode(text)
    windows = [tokens[start : start + 10] for start in range(0, len(tokens) - 1, 9)]
    logprobs = np.concatenate([log_softmax(tiny_oracle.logits(w))[np.arange(len(w) - 1), w[1:]] for w in windows])
    Path("text.txt").write_text(text, "utf-16", newline="\r\n")
    result = json.loads(cli("score", pipeline.id, "text.txt", "--window", 10, "--json")[1])
    assert result["tokens"] == len(tokens) - 1
    assert result["perplexity"] == pytest.approx(np.exp(-logprobs.mean()), rel=1e-4)
    assert cli("score", pipeline.id, "-", stdin=text.encode())[1].startswith("perplexity ")


def test_convert_then_info_and_bench(cli, tiny_checkpoint):
    assert cli("convert", tiny_checkpoint, "-o", "my model", "--precision", "int4", "--fast")[0] == 0
    assert json.loads(Path("my model/ortgen_conversion.json").read_text(encoding="utf-8"))["precision"] == "int4"
    assert re.search(r"onnxruntime +1\..*layers +2\n.*path +stock: \w", cli("info", "my model", "--stock")[1], re.S)
    assert json.loads(cli("info", "--json")[1])["model"] is None
    sizes = ["--prompt-tokens", 8, "--new-tokens", 4, "--batch-size", 2]
    assert json.loads(cli("bench", "my model", *sizes, "--json")[1])["decode_tokens_per_s"] > 0
    assert "tokens/s over 8 tokens" in cli("bench", "my model", *sizes)[1]


def test_cache_lists_and_removes(cli, tiny_checkpoint, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for precision in ("int8", "fp32"):
        assert cli("info", tiny_checkpoint, "--precision", precision)[0] == 0
    first, second = (line.split()[0] for line in cli("cache")[1].splitlines()[1:])
    assert cli("cache", "remove", first, "misspelt")[0] == cli("cache", "remove")[0] == 1
    assert cli("cache", "remove", first)[0] == 0
    assert [line.split()[0] for line in cli("cache", "list")[1].splitlines()[1:]] == [second]
    [entry] = (tmp_path / "cache").rglob(second + "/")
    shutil.copytree(entry, entry.with_name(first), ignore=shutil.ignore_patterns("*.onnx"))
    assert cli("cache", "remove", "--all")[0] == 0
    assert (cli("cache")[1], entry.with_name(first).exists()) == ("", False)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("talk", "invalid choice"),
        ("run", "MODEL"),
        ("run ./nowhere Hi", "nowhere"),
        ("run MODEL", "prompt is empty"),
        ("run MODEL Hi -n 0", "whole number from 1"),
        ("run MODEL Hi --top-p 2", "top_p"),
        ("run MODEL Hi --regex (", "regex"),
        ("run MODEL Hi --json-schema {", "not JSON"),
        ("run MODEL Hi --json-schema null.json", "must hold a JSON object, not null"),
        ("serve MODEL --host 127.0.0..1", "not a host name"),
        ("run MODEL Hi --device abacus", "abacus"),
        ("run MODEL Hi --raw --system S", "--raw"),
        ("chat", "ORTGEN_MODEL"),
        ("score MODEL missing.txt", "missing.txt: No such file"),
        ("score MODEL -", "at least 2 tokens"),
        ("bench MODEL", "514 tokens of context"),
        ("convert MODEL -o out", "checkpoint|safetensors"),
    ],
)
def test_a_mistake_gets_one_line(cli, pipeline, arguments, message):
    Path("null.json").write_text("null")
    status, out, err = cli(*(pipeline.id if word == "MODEL" else word for word in arguments.split()))
    assert (status > 0, out) == (True, "")
    assert re.fullmatch(f"ortgen: error: .*({message}).*\n", err)


def test_ctrl_c_and_a_closed_pipe_end_it_quietly(tmp_path):
    command = [sys.executable, "-m", "ortgen", "run", make_served_model(tmp_path), "Hi", "--threads", "1"]
    command += ["-n", "60000", "--regex", "[éè]{60000}"]
    ascii_locale = os.environ | {"PYTHONIOENCODING": "ascii"}
    for stop, status in [(interrupt, 130), (lambda p: p.stdout.close(), 141)]:
        with subprocess.Popen(
            command,
            env=ascii_locale,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as run:
            assert run.stdout.read(2).decode() in ("é", "è")
            stop(run)
            assert (run.stderr.read(), run.wait()) == (b"", status)


@pytest.mark.parametrize("name", ["stdin", "stdout", "stderr"])
def test_a_closed_stream_is_done_without(pipeline, monkeypatch, capsys, name):
    monkeypatch.setattr(sys, "stdin", None)
    monkeypatch.setattr(sys, name, None)
    assert main(["run", pipeline.id, "Hi", "--regex", "ok", "--threads", "1"]) == 0
    assert capsys.readouterr().out == ("" if name == "stdout" else "ok\n")
    getattr(sys, name).close()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_output_to_a_full_disk_is_one_error(cli, monkeypatch):
    with Path("/dev/full").open("w") as full:  # closing it flushes, as Python does at exit
        monkeypatch.setattr(sys, "stdout", full)
        assert cli("info") == (1, "", "ortgen: error: No space left on device\n")


@pytest.mark.parametrize("start", [["-m", "ortgen"], ["bin/ortgen"], ["bin/other"]])
def test_ctrl_c_during_the_imports_is_quiet_in_the_command_alone(tmp_path, start):
    (tmp_path / "numpy.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    (tmp_path / "bin").mkdir()
    for name in ("ortgen", "other"):
        (tmp_path / "bin" / name).write_text("from ortgen.cli import main")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    result = subprocess.run([sys.executable, *start, "info"], cwd=tmp_path, env=environment, capture_output=True)
    assert result.returncode in ((3, 0xC000013A) if WINDOWS else (-signal.SIGINT,))  # raise()'s status, or Ctrl-C's
    assert b"KeyboardInterrupt" in result.stderr if start == ["bin/other"] else result.stderr == b""
