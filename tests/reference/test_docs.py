"""The code blocks in the README and in docs/ run, on real models. support/page_runner.py has the rules."""

import subprocess
from importlib import resources
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from ortgen.loading.locate import find_checkpoint
from ortgen.media.audio import open_audio
from support.gguf_files import make_gguf
from support.page_runner import is_run, run_page
from support.pages import PAGES, code_blocks
from support.peft import write_peft
from support.whisper import write_audio

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPEECH = "There were many mistakes, and twice they had to start again from the beginning."


def write_photograph(path):
    """A wide strip, for which SmolVLM encodes five tiles, not thirteen."""
    PIL.Image.open(resources.files("sklearn.datasets.images") / "flower.jpg").crop((0, 140, 640, 300)).save(path)


def write_speech(path):
    subprocess.run(["espeak-ng", "-s", "140", "-w", "spoken.wav", SPEECH], check=True)
    with open_audio("spoken.wav") as stream:
        samples = np.concatenate(list(stream.chunks))
    write_audio(path, samples, codec={".wav": "pcm_s16le", ".flac": "flac", ".mp3": "mp3"}[path.suffix])


def write_adapter(path):
    settings = {"base_model_name_or_path": SMOLLM, "lora_alpha": 1}
    write_peft(path, find_checkpoint(SMOLLM), seed=len(path.name), targets=r".*[qv]_proj", **settings)


# What the examples take the reader to have. Each is made for the pages that name it.
INPUTS = {
    "photo.jpg": write_photograph,
    **dict.fromkeys(["talk.wav", "talk.mp3", "a.wav", "b.flac"], write_speech),
    **dict.fromkeys(["travel-lora", "sql-lora"], write_adapter),
    "model.gguf": make_gguf,
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    code = "".join(block.code for block in code_blocks(page) if is_run(block))
    for name, write in INPUTS.items():
        if name in code:
            write(Path(name).absolute())
    run_page(page)


def run_text(text):
    Path("page.md").write_text(text)
    run_page(Path("page.md"))


def test_blocks_run_in_order_and_share_their_names_and_files():
    run_text(
        "```python\nword = 'one'\n```\n```sh\necho two > made\n```\n<!-- not run: a test -->\n```sh\nrm made\n```\n"
        "```python\nfrom pathlib import Path\nPath('both').write_text(word + Path('made').read_text())\n```\n"
    )
    assert Path("both").read_text() == "onetwo\n"


FAULTS = {
    "an exception": ("```python\n1 / 0\n```", ZeroDivisionError),
    "a failed command": ("```sh\nfalse | cat\ntrue\n```", subprocess.CalledProcessError),
    "bad syntax, not run": ("<!-- not run: slow -->\n```python\nprint(\n```", SyntaxError),
    "a bad flag, not run": ("<!-- not run: slow -->\n```sh\ncd . && A=1 ortgen run M --nope > x\n```", AssertionError),
    "no reason": ("<!-- not run -->\n```sh\ntrue\n```", AssertionError),
    "another label": ("```bash\ntrue\n```", AssertionError),
    "an installation": ("```sh\necho pip install .\n```", AssertionError),
    "a server that exits": ("<!-- background -->\n```sh\ntrue\n```", AssertionError),
}


@pytest.mark.parametrize("text, error", FAULTS.values(), ids=FAULTS)
def test_a_faulty_page_fails(text, error):
    with pytest.raises(error, match=r"in the block at page\.md:\d"):
        run_text(text)


def test_a_refused_request_fails_the_page(tiny_fp32):
    server = f"<!-- background -->\n```sh\nortgen serve {tiny_fp32}\n```\n"
    with pytest.raises(subprocess.CalledProcessError, match="nowhere"):
        run_text(server + "```sh\ncurl 127.0.0.1:7216/health\n```\n```sh\ncurl 127.0.0.1:7216/nowhere\n```")
