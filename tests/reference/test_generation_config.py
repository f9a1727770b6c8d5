"""A checkpoint's generation settings give the tokens that they give in transformers."""

import json

import onnxruntime_genai as genai
import pytest
import torch
from transformers import AutoModelForCausalLM

import ortgen as og
from ortgen.convert import convert
from support.checkpoints import make_checkpoint

PROMPT = [11, 50, 123]
# Each from the tokens that come without it.
SETTINGS = {
    "suppress_tokens": lambda plain: {"suppress_tokens": plain[2:4]},
    "begin_suppress_tokens": lambda plain: {"begin_suppress_tokens": plain},
    "bad_words_ids": lambda plain: {"bad_words_ids": [[9, plain[0]], plain[1:3]]},
    "bad_words_ids-from-the-prompt": lambda plain: {"bad_words_ids": [[PROMPT[-1], plain[0]]]},
    "sequence_bias": lambda plain: {"sequence_bias": [[[plain[1], 7], 50.0]]},
    "min_new_tokens": lambda plain: {"min_new_tokens": 3, "eos_token_id": plain[1]},
    "num_beams": lambda plain: {"num_beams": 3, "suppress_tokens": plain[:1]},
}


def transformers_tokens(checkpoint):
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    return model.generate(torch.tensor([PROMPT]), max_new_tokens=8)[0, len(PROMPT) :].tolist()


@pytest.mark.parametrize(
    ("name", "file"), [*((name, "generation_config.json") for name in SETTINGS), ("suppress_tokens", "config.json")]
)
def test_the_same_tokens(tmp_path, name, file):
    checkpoint = make_checkpoint(tmp_path / "checkpoint")
    plain = transformers_tokens(checkpoint)
    before = json.loads((checkpoint / file).read_text()) if file == "config.json" else {"eos_token_id": 2}
    (checkpoint / file).write_text(json.dumps(before | SETTINGS[name](plain)))
    expected = transformers_tokens(checkpoint)
    assert expected != plain

    convert(checkpoint, tmp_path / "model", precision="fp32", progress=False)
    tokens = og.Pipeline(tmp_path / "model", threads=1).complete(PROMPT, max_new_tokens=8).tokens
    assert list(tokens[len(PROMPT) :]) == expected
    genai.Model(str(tmp_path / "model"))
