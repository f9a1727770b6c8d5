"""Naming a GGUF model: by a path, a folder or a hub name."""

import pytest

import ortgen as og
from ortgen.cli import main
from ortgen.loading import is_present, resolve
from ortgen.sources.gguf_names import tag_of
from support.gguf_files import make_gguf
from support.hub import serve_hub
from support.quantised import notes_of


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path, monkeypatch) as server:
        folder = server.root / "owner/tiny-GGUF"
        for kind in ("Q8_0", "Q4_0"):
            make_gguf(folder / f"tiny-{kind}.gguf", kind)
        make_gguf(folder / "large/tiny-Q4_1.gguf", "Q4_1", parts=2).rename(tmp_path / "unserved")
        (folder / "mmproj-tiny-Q8_0.gguf").write_text("an image tower")
        (folder / "config.json").write_text('{"model_type": "llama"}')
        yield server


def fetched(hub):
    return [name.removeprefix("owner/tiny-GGUF/") for name in hub.sent if name.endswith(".gguf")]


PARTS = [f"large/tiny-Q4_1-0000{part}-of-00002.gguf" for part in (1, 2)]


@pytest.mark.parametrize(
    ("ending", "precision", "files"),
    [
        ("", None, ["tiny-Q8_0.gguf"]),
        ("", "int4", ["tiny-Q4_0.gguf"]),
        (":q4_0", None, ["tiny-Q4_0.gguf"]),
        ("/tiny-Q4_0.gguf@v1", None, ["tiny-Q4_0.gguf"]),
        (":Q4_1", None, PARTS),
        (f"/{PARTS[1]}", None, PARTS),
    ],
)
def test_only_the_chosen_file_is_fetched_and_only_once(hub, ending, precision, files):
    name = f"owner/tiny-GGUF{ending}"
    assert not is_present(name, precision=precision)
    folder = resolve(name, precision=precision).folder.path
    assert fetched(hub) == files and notes_of(folder)[0].startswith(tag_of(files[0]))
    hub.asked.clear()
    assert is_present(name, precision=precision)
    assert og.Tokenizer(og.Model(name, precision=precision, threads=1)).encode("Hello").size
    assert not hub.asked


def test_a_fetched_file_converts_to_another_precision_offline(hub):
    assert og.Tokenizer("owner/tiny-GGUF:Q4_0").encode("Hello").size
    hub.go_offline()
    assert is_present("owner/tiny-GGUF:Q4_0", precision="fp32")
    assert og.Model("owner/tiny-GGUF:Q4_0", precision="fp32", threads=1).info.layers == 2
    with pytest.raises(og.ModelError, match="cache lacks"):
        og.Model("owner/tiny-GGUF:Q8_0")


def test_what_cannot_work_is_refused_before_the_download(hub):
    with pytest.raises(og.ModelError, match=r"no GGUF file for Q2_K: name one of .*tiny-Q4_0\.gguf"):
        og.Model("owner/tiny-GGUF:Q2_K")
    with pytest.raises(og.ModelError, match="only as a text model"):
        og.Encoder("owner/tiny-GGUF")
    (hub.root / "owner/tiny-GGUF" / PARTS[1]).unlink()
    with pytest.raises(og.ModelError, match=r"lacks .*00002-of-00002"):
        og.Model("owner/tiny-GGUF:Q4_1")
    hub.details = {"gguf": {"architecture": "rwkv7"}}
    with pytest.raises(og.ModelError, match="GGUF architecture 'rwkv7'"):
        og.Model("owner/tiny-GGUF")
    assert not fetched(hub)


def test_the_commands_say_what_became_of_the_weights(hub, tmp_path, capsys):
    for command in (["convert", "-o", str(tmp_path / "out")], ["pull"], ["info"]):
        assert not main([*command, "owner/tiny-GGUF:Q4_0"])
        printed = "".join(capsys.readouterr())
        assert "Q4_0 repacked exactly in 4 bits" in printed and "int4" in printed
    assert not main(["cache"]) and "owner/tiny-GGUF:Q4_0" in capsys.readouterr().out


def test_a_folder_gives_the_file_that_suits_the_precision(hub):
    folder = hub.root / "owner/tiny-GGUF"
    assert is_present(folder) and og.Tokenizer(folder).encode("Hello").size
    assert notes_of(resolve(folder, precision="int4").folder.path) == ["Q4_0 repacked exactly in 4 bits"]
    with pytest.raises(og.ArgumentError, match=r"converts to fp32.*not q4f16"):
        resolve(folder / "tiny-Q4_0.gguf", precision="q4f16")


def test_a_file_is_known_by_its_contents_and_converted_again_when_they_change(tmp_path):
    blob = tmp_path / "sha256-0123"  # as in Ollama's store
    for kind in ("Q8_0", "Q4_0"):
        make_gguf(tmp_path / "in/model.gguf", kind)
        (tmp_path / "in/model.gguf").replace(blob)
        assert notes_of(resolve(blob).folder.path)[0].startswith(kind)
    with pytest.raises(og.ModelError, match=r"absent/model\.gguf was not found"):
        resolve("absent/model.gguf")


@pytest.mark.parametrize(
    ("name", "tag"),
    [
        ("Qwen3-8B-Q4_K_M.gguf", "Q4_K_M"),
        ("Qwen3-8B-UD-Q4_K_XL.gguf", "UD-Q4_K_XL"),
        ("qwen2.5-0.5b-instruct-fp16.gguf", "F16"),
        ("mistral-7b-v0.1.Q8_0.gguf", "Q8_0"),
        ("gemma-3-4b-it-qat-q4_0-IQ4_XS-00001-of-00002.gguf", "IQ4_XS"),
        ("model.gguf", None),
    ],
)
def test_a_name_gives_its_quantisation(name, tag):
    assert tag_of(name) == tag
