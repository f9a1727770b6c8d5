"""The reader of a model folder's text files."""

import pytest

from ortgen._errors import ModelError
from ortgen.sources.folder import ModelFolder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_and_crlf_are_absorbed(encoding, tmp_path):
    (tmp_path / "file").write_bytes("\ufeffcafé\r\nau lait".encode(encoding))
    assert ModelFolder(tmp_path).read_text("file") == "café\nau lait"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "No such file"),
        (b"caf\xe9 ", "not UTF-8 text: .* byte 3"),
        ("\ufeff{}".encode("utf-32-le"), "UTF-32.*save it as UTF-8"),
        ("\ufeff{}".encode("utf-32-be"), "not UTF-8 text.*save it as UTF-8"),
        ("\n{}".encode("utf-16-le"), "UTF-16 without a byte order mark"),
        (b'{\n"a": }', "line 2, column 6"),
        (b'{"a": [1, "b', "seems to be truncated"),
        (b'{"a": "\\ud83d"}', "half of a character"),
        pytest.param(b"[" * 100_000, "nesting too deep", id="deep"),
        pytest.param(b"1" * 5000, "number is too long", id="long"),
        (b"[1]", "JSON object, not list"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_errors_name_the_file_and_the_cause(data, message, tmp_path):
    if data is not None:
        (tmp_path / "config.json").write_bytes(data)
    with pytest.raises(ModelError, match=rf"config\.json.*{message}"):
        ModelFolder(tmp_path).read_json("config.json")
