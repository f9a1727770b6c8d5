"""Pipeline against transformers, on SmolLM2-135M at fp32."""

import numpy as np
import pytest
import torch
import transformers

import ortgen as og


@pytest.fixture(scope="module")
def pipeline(smollm_fp32):
    return og.Pipeline(smollm_fp32, threads=1)


@pytest.fixture(scope="module")
def tokenizer(smollm_checkpoint):
    return transformers.PreTrainedTokenizerFast.from_pretrained(smollm_checkpoint)


def test_a_reply_that_copies_from_its_prompt(pipeline, tokenizer, smollm_transformers):
    """Lookup speculation is on, and has something to find."""
    messages = [{"role": "user", "content": "Repeat this sentence exactly: The naïve café in Zürich opens at nine."}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    expected = smollm_transformers.generate(**inputs, do_sample=False, max_new_tokens=24)[0]
    reply = pipeline.complete(messages, max_new_tokens=24)
    assert reply.text == tokenizer.decode(expected[inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def test_score(pipeline, tokenizer, smollm_transformers):
    texts = ["The cat sat on the mat.", "Light of 450 nm scatters more than red light does, so the sky is blue. " * 4]
    for text, score in zip(texts, pipeline.score(texts), strict=True):
        tokens = torch.tensor(tokenizer.encode(text))
        logprobs = smollm_transformers(tokens[None]).logits[0, :-1].log_softmax(-1)
        np.testing.assert_allclose(score, logprobs.gather(1, tokens[1:, None])[:, 0], atol=2e-3)
