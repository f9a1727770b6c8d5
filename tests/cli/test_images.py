"""Images in `run`, `chat` and `batch`."""

import json

import pytest

import ortgen as og
from support.system import WINDOWS
from support.vision import make_vision_model, picture, user

BRIEF = ("--max-new-tokens", 12, "--temperature", 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_vision_model(tmp_path_factory.mktemp("seeing"), "qwen3_vl")


@pytest.fixture
def reply(folder, cli, tmp_path):
    """The pipeline's, in a folder that has cat.png and "my dog.png"."""
    picture().save(tmp_path / "cat.png")
    picture(seed=1).save(tmp_path / "my dog.png")
    return lambda *chat: og.Pipeline(folder).complete(list(chat), max_new_tokens=12).text


def test_run(cli, folder, reply, tmp_path):
    expected = reply(user(tmp_path / "cat.png", tmp_path / "my dog.png", "Why?"))
    assert (
        cli("run", folder, "Why?", "--image", "cat.png", "--image", "my dog.png", *BRIEF)[1].strip() == expected.strip()
    )
    for arguments, message in [
        (["--image", "no.png"], "cannot read the image no.png"),
        (["--raw", "--image", "cat.png"], "--raw"),
    ]:
        status, _, error = cli("run", folder, "Why?", *arguments)
        assert status != 0 and message in error


def test_chat(cli, folder, reply, tmp_path, tiny_fp32):
    first = user(tmp_path / "cat.png", "Why?")
    answer = {"role": "assistant", "content": reply(first)}
    second = reply(first, answer, user(tmp_path / "my dog.png", "Hello"))
    for dog in ("my dog.png", "'my dog.png'", '"my dog.png"' if WINDOWS else r"my\ dog.png"):
        _, output, _ = cli("chat", folder, *BRIEF, stdin=f"/image cat.png\nWhy?\n/image {dog}\nHello\n".encode())
        assert answer["content"].strip() in output and output.strip().endswith(second.strip())
    assert "takes no images" in cli("chat", tiny_fp32, stdin=b"/image cat.png\n")[2]


def test_batch(cli, folder, reply, tmp_path):
    parts = [{"type": "image", "image": "cat.png"}, {"type": "text", "text": "Why?"}]
    requests = [
        {"prompt": "Why?", "image": "cat.png"},
        {"messages": [{"role": "user", "content": parts}]},
        {"prompt": "Why?", "images": ["cat.png", "my dog.png"]},
        {"prompt": "Why?", "image": "absent.png"},
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, requests)), encoding="utf-8")
    assert cli("batch", folder, "in.jsonl", "-o", "out.jsonl", *BRIEF)[0] == 1
    *done, failed = map(json.loads, (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines())
    one, two = (
        reply(user(tmp_path / "cat.png", "Why?")),
        reply(user(tmp_path / "cat.png", tmp_path / "my dog.png", "Why?")),
    )
    assert [result["text"] for result in done] == [one, one, two]
    assert "cannot read the image absent.png" in failed["error"]

    assert "3 of 4 are already done" in cli("batch", folder, "in.jsonl", "-o", "out.jsonl", *BRIEF)[2]
    picture(seed=2).save(tmp_path / "my dog.png")
    assert "line 3" in cli("batch", folder, "in.jsonl", "-o", "out.jsonl", *BRIEF)[2]
