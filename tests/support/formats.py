"""Tiny models for the fuzzers, beyond the kinds of folders.py: how to write each, and how to load and run it."""

import lzma
import shutil
from functools import partial

import ortgen as og
from support import quantised, text_to_text, vision
from support.checkpoints import make_checkpoint
from support.generation import greedy, start
from support.peft import write_peft

GPTQ_AWQ_FP8 = ("gptq-act-order", "awq", "fp8", "compressed-int4", "compressed-nvfp4")


def text_to_text_export(folder, name, decoders):
    """Optimum's export of a model of `text_to_text.EXPORTED`, with the encoder and these graphs."""
    (text_to_text.make_text_to_text(folder, name, text_to_text.EXPORT_WIDTH) / "model.safetensors").unlink()
    for graph in ["encoder_model", *decoders]:
        packed = (text_to_text.FIXTURES / f"{name}.{graph}.onnx.xz").read_bytes()
        (folder / f"{graph}.onnx").write_bytes(lzma.decompress(packed))
    return folder


def _quantised(folder, name):
    return shutil.copytree(quantised.FIXTURES / name, folder, ignore=shutil.ignore_patterns("logits.npy"))


def _adapter(folder):
    base = make_checkpoint(folder.with_name("base"), num_hidden_layers=1)
    patterns = {"rank_pattern": {"q_proj": 5}, "alpha_pattern": {"v_proj": 3}, "target_modules": ["q_proj", "v_proj"]}
    return write_peft(folder, base, targets=r".*[qv]_proj", use_rslora=True, use_dora=False, bias="none", **patterns)


def _continue(folder):
    greedy(og.Model(folder, threads=1), [5, 6, 7], 1)


def _attach(folder):
    """First merged into its base, then beside it."""
    _continue(folder)
    model = og.Model(folder.with_name("base"), threads=1)
    adapters, generator = og.Adapters(model), start(model, [5, 6, 7])
    adapters.load(folder, "a")
    generator.set_active_adapter(adapters, "a")
    generator.generate_next_token()


def _translate(folder):
    og.Pipeline(folder, threads=1).complete("yes no", max_new_tokens=2)


def _describe(folder):
    chat = [vision.user(vision.picture(), "Why?")]
    og.Pipeline(folder, threads=1, precision="fp32").complete(chat, max_new_tokens=1)


FORMATS = {
    **{name: (partial(_quantised, name=name), _continue) for name in GPTQ_AWQ_FP8},
    "peft": (_adapter, _attach),
    **{name: (partial(text_to_text.make_text_to_text, name=name), _translate) for name in ("t5", "bart")},
    "marian export": (partial(text_to_text_export, name="marian", decoders=["decoder_model_merged"]), _translate),
    **{name: (partial(vision.make_vision_checkpoint, family=name), _describe) for name in vision.FAMILIES},
}
