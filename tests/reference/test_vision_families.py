"""Converted vision-language checkpoints beside transformers."""

import numpy as np
import pytest
import torch
import transformers

import ortgen as og
from ortgen.convert import convert
from ortgen.tasks.text.pipeline import batcher_of
from support.families import HYBRIDS
from support.transformers_models import make_model
from support.vision import (
    FAMILIES,
    IDS,
    QWEN_IDS,
    QWEN_TOWER,
    encoded,
    make_vision_checkpoint,
    picture,
    user,
    write_processor,
)

CHAT = [
    user(picture(60, 40), "Why is the sky blue?", picture(21, 90, seed=1)),
    {"role": "assistant", "content": [{"type": "text", "text": "The quick brown fox"}]},
    user("Hello there", picture(300, 170, seed=2), " and ", picture(3, 2, seed=3)),
]


class NoVideos:
    """transformers' video processors need torchvision."""


def qwen3_5_checkpoint(folder, name):
    config = HYBRIDS[name] | QWEN_IDS | {"vision_config": QWEN_TOWER | {"out_hidden_size": 96}}
    make_model(folder, config | {"text_config": config["text_config"] | {"vocab_size": max(IDS.values()) + 1}})
    write_processor(folder, "qwen3_5")


def processor_of(folder, family):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    kind = {"idefics3": "Idefics3", "gemma3": "Gemma3"}.get(family, "Qwen2VL")
    images = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(folder)
    parts = {"image_processor": images, "tokenizer": tokenizer, "chat_template": tokenizer.chat_template}
    if family == "idefics3":
        return transformers.Idefics3Processor(**parts, image_seq_len=4)
    if family == "gemma3":
        return transformers.Gemma3Processor(**parts, image_seq_length=36)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transformers.Qwen3VLProcessor, "check_argument_for_proper_class", lambda *_: None)
        return transformers.Qwen3VLProcessor(**parts, video_processor=NoVideos())


class Case:
    def __init__(self, root, family):
        self.root, self.family, self.checkpoint = root, family, root / "checkpoint"
        (make_vision_checkpoint if family in FAMILIES else qwen3_5_checkpoint)(self.checkpoint, family)
        options = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}
        model, report = transformers.AutoModelForImageTextToText.from_pretrained(
            self.checkpoint, output_loading_info=True, **options
        )
        assert not report["missing_keys"]
        self.model, self.processor = model.eval().requires_grad_(False), processor_of(self.checkpoint, family)
        self.inputs = self.inputs_for(CHAT)
        self.logits = self.model(**self.inputs, use_cache=False).logits[0].numpy()

    def inputs_for(self, chat):
        text = self.processor.apply_chat_template(chat, add_generation_prompt=True)
        images = [part["image"] for message in chat for part in message["content"] if part["type"] == "image"]
        return self.processor(text=[text], images=[images], return_tensors="pt")

    def converted(self, precision):
        if not (folder := self.root / precision).exists():
            convert(self.checkpoint, folder, precision=precision, fast=True, progress=False)
        return folder


@pytest.fixture(scope="module", params=[*FAMILIES, "qwen3_5", "qwen3_5_moe"])
def case(request, tmp_path_factory):
    return Case(tmp_path_factory.mktemp(request.param), request.param)


def assert_tuned_whole(pipeline):
    assert pipeline.model.info.reason.startswith("every layer")
    assert batcher_of(pipeline).model.images.tower().tuning_reason.startswith("every layer")


def test_logits_and_tokens_are_transformers(case):
    pipeline = og.Pipeline(case.converted("fp32"), threads=2)
    reply = pipeline.complete(CHAT, max_new_tokens=12, min_new_tokens=12, return_logits=True)
    expected = case.model.generate(**case.inputs, max_new_tokens=12, min_new_tokens=12, do_sample=False)
    assert list(reply.tokens) == expected[0].tolist()
    np.testing.assert_allclose(reply.logits[: reply.tokens_in], case.logits, atol=2e-3)
    assert_tuned_whole(pipeline)


def test_beams_are_transformers(case):
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "num_beams": 3}
    reply = og.Pipeline(case.converted("fp32")).complete(CHAT, **options)
    assert list(reply.tokens) == case.model.generate(**case.inputs, **options, do_sample=False)[0].tolist()


def test_the_stock_path_gives_the_same(case):
    reply = og.Pipeline(case.converted("fp32"), tuned=False).complete(CHAT, max_new_tokens=1, return_logits=True)
    np.testing.assert_allclose(reply.logits[: reply.tokens_in], case.logits, atol=2e-3)


@pytest.mark.parametrize(("precision", "error"), [("fp16", 0.01), ("int8", 0.08), ("int4", 0.6)])
def test_narrower_weights_stay_close(case, precision, error):
    pipeline = og.Pipeline(case.converted(precision))
    reply = pipeline.complete(CHAT, max_new_tokens=1, return_logits=True)
    assert np.abs(reply.logits[: reply.tokens_in] - case.logits).mean() < error * case.logits.std()
    assert_tuned_whole(pipeline)


@pytest.mark.parametrize("size", [(1, 1), (52, 52), (53, 51), (20, 28), (36, 400), (1280, 720), (900, 5)])
def test_the_processor_gives_transformers_tensors(case, size):
    image, model = picture(*size), og.Model(case.converted("fp32"))
    chat = [user("Look: ", image)]
    prompt, expected = case.processor.apply_chat_template(chat, add_generation_prompt=True), case.inputs_for(chat)
    ours = model.create_multimodal_processor()(prompt, images=og.Images.open_bytes(encoded(image)))
    for name in {"input_ids", "pixel_values", "image_grid_thw", "token_type_ids"} & expected.keys():
        np.testing.assert_allclose(ours[name].as_numpy().ravel(), expected[name].numpy().ravel(), atol=1e-6)


def test_a_generator_takes_the_tensors_of_transformers_processor(case):
    model = og.Model(case.converted("fp32"))
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.set_inputs({name: tensor.numpy() for name, tensor in case.inputs.items()})
    np.testing.assert_allclose(generator.get_logits().ravel(), case.logits[-1], atol=2e-3)
