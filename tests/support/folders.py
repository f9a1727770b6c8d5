"""One tiny model folder of every kind, each with all the optional files that it may have, and a way to run it."""

import shutil
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer

import ortgen as og
from ortgen.convert import convert
from support import bert, encoders
from support.checkpoints import CHAT_TEMPLATE, make_checkpoint
from support.encoders import make_encoder, update_json, write_json
from support.exports import write_export
from support.generation import greedy
from support.whisper import make_whisper, tone, write_whisper_tokenizer

_GENERATION = {"eos_token_id": [2, 7], "pad_token_id": 0, "do_sample": False, "temperature": 0.7, "top_k": 5}


def _add_text_companions(folder):
    write_json(folder / "generation_config.json", _GENERATION | {"top_p": 0.9, "repetition_penalty": 1.1})
    write_json(folder / "special_tokens_map.json", {"eos_token": {"content": "<|im_end|>"}})
    (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE, encoding="utf-8")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ tools | tojson }}")
    return folder


def _checkpoint(folder):
    scaling = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 256, "beta_fast": 32}
    return _add_text_companions(make_checkpoint(folder, shards=2, num_hidden_layers=1, rope_scaling=scaling))


def _converted(make):
    def converted(folder):
        convert(make(folder.with_name(f"{folder.name} source")), folder, precision="fp32", progress=False)
        return folder

    return converted


def _export(folder):
    return _add_text_companions(write_export(folder, "with_past"))


def _old_export(folder):
    """With GPT-2's two files in place of tokenizer.json."""
    write_export(folder, "no_cache")
    Tokenizer.from_file(str(folder / "tokenizer.json")).model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    return folder


def _whisper_export(folder):
    halves = shutil.ignore_patterns("decoder_model.onnx", "*with_past*")
    write_whisper_tokenizer(
        shutil.copytree(Path(__file__).parents[1] / "fixtures/optimum_whisper", folder, ignore=halves)
    )
    write_json(folder / "generation_config.json", {"suppress_tokens": [1, 2], "is_multilingual": True})
    return folder


def _embedder(folder):
    return _with_modules(make_encoder(folder, graph="onnx/model.onnx"), encoders.WEIGHTS["head"].T.copy())


def _embedder_checkpoint(folder):
    return _with_modules(bert.make_bert(folder), bert.WEIGHTS["classifier.weight"])


def _with_modules(folder, dense):
    places = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3_Normalize"}
    write_json(folder / "modules.json", [{"path": path, "type": f"models.{kind}"} for kind, path in places.items()])
    write_json(folder / "1_Pooling/config.json", {"pooling_mode_cls_token": True, "include_prompt": True})
    write_json(folder / "2_Dense/config.json", {"activation_function": "torch.nn.modules.activation.Tanh"})
    save_file({"linear.weight": dense}, folder / "2_Dense/model.safetensors")
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 6, "do_lower_case": True})
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"q": "w9 "}, "default_prompt_name": "q"})
    return folder


def _classifier(folder):
    make_encoder(folder, output="logits")
    update_json(folder / "config.json", architectures=["BertForSequenceClassification"], problem_type=None)
    return folder


def _chat(folder):
    model = og.Model(folder, threads=1, tuned=False)
    tokenizer, messages = og.Tokenizer(model), [{"role": "user", "content": "The quick brown fox"}]
    prompts = [tokenizer.apply_chat_template(messages, tools=tools) for tools in (None, [{"name": "f"}])]
    tokens = tokenizer.encode(prompts[0]).tolist()
    tokens += greedy(model, tokens, 1)
    return [prompts, tokens, tokenizer.decode(tokens), model.eos_token_ids, model.context_length]


def _transcribe(folder):
    return og.Transcriber(folder, threads=1, tuned=False).transcribe(tone(440, 0.1), language="en").text


def _embed(folder):
    return np.round(og.Encoder(folder, threads=1).embed(["W1 w2 w3 w4 w5", "w6"]), 4).tolist()


def _classify(folder):
    return og.Encoder(folder, threads=1).classify(["w1 w2", "w6"]).labels


KINDS = {
    "checkpoint": (_checkpoint, _chat),
    "converted": (_converted(_checkpoint), _chat),
    "export": (_export, _chat),
    "old export": (_old_export, _chat),
    "whisper checkpoint": (make_whisper, _transcribe),
    "whisper converted": (_converted(make_whisper), _transcribe),
    "whisper export": (_whisper_export, _transcribe),
    "embedder": (_embedder, _embed),
    "embedder checkpoint": (_embedder_checkpoint, _embed),
    "classifier": (_classifier, _classify),
}
"""By name: what writes such a folder, and what loads it and returns a result that its files decide."""

# Written for other programs, or for the next conversion.
_UNREAD = ("ortgen_conversion.json", "audio_processor_config.json")


def files_read(folder):
    """The files that running the folder reads."""
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.name not in _UNREAD)
