"""SmolVLM-256M-Instruct beside transformers. The photographs are scikit-learn's samples."""

import json
import re
from importlib import resources
from pathlib import Path

import PIL.Image
import PIL.ImageDraw
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

import ortgen as og
from ortgen.convert import CHECKPOINT_PATTERNS
from support.vision import user

NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"


def photograph(name):
    return PIL.Image.open(resources.files("sklearn.datasets.images") / f"{name}.jpg")


def drawing(width, height):
    image = PIL.Image.new("RGB", (width, height), "white")
    PIL.ImageDraw.Draw(image).circle((width // 2, height // 2), min(width, height) // 3, fill="red")
    return image


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """With at most five tiles for an image, not seventeen, since each takes seconds."""
    folder = tmp_path_factory.mktemp("smolvlm")
    snapshot_download(NAME, allow_patterns=list(CHECKPOINT_PATTERNS), local_dir=folder)
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "preprocessor_config.json").write_text(json.dumps(settings | {"size": {"longest_edge": 1024}}))
    return folder


def test_the_tokens_are_transformers(checkpoint):
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    images = transformers.Idefics3ImageProcessorPil.from_pretrained(checkpoint)
    processor = transformers.Idefics3Processor(images, tokenizer, 64, tokenizer.chat_template)
    model = transformers.AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32)
    pipeline = og.Pipeline(checkpoint, precision="fp32")
    for image in (photograph("china"), drawing(90, 400)):
        chat = [user(image, "Describe this picture.")]
        text = processor.apply_chat_template(chat, add_generation_prompt=True)
        expected = model.generate(**processor(text=text, images=[image], return_tensors="pt"), max_new_tokens=24)[0]
        ended = expected[-1] == model.generation_config.eos_token_id
        assert list(pipeline.complete(chat, max_new_tokens=24).tokens) == expected[: -1 if ended else None].tolist()


def test_at_int8_it_says_what_it_sees(checkpoint):
    pipeline, chat = og.Pipeline(checkpoint), [user(photograph("flower").crop((0, 70, 640, 370)), "What is this?")]
    first = pipeline.complete(chat, max_new_tokens=24)
    assert "flower" in first.text.lower()
    chat += [first.message, user(drawing(400, 150), "What colour is this circle?")]
    second = pipeline.complete(chat, max_new_tokens=24)
    assert "red" in second.text.lower() and second.tokens_cached >= first.tokens_in


def test_the_manuals_programs_run(checkpoint, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    drawing(400, 150).save("photo.jpg")
    page = (Path(__file__).parents[2] / "docs/images.md").read_text()
    for program in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(program.replace(NAME, str(checkpoint)), {"og": og})
        assert "red" in capsys.readouterr().out.lower()
