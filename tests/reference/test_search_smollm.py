"""At float32, the search gives exactly transformers' tokens, through both generations of the API."""

import numpy as np
import pytest
import torch

import ortgen as og
from support.generation import finish, make_params, start

EOS = 2
PROMPTS = {
    "text": "The three primary colours are red, red, red and",
    "chat": "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n",
}
BEAMS = {"num_beams": 3, "num_return_sequences": 3, "early_stopping": True}
CASES = [
    ("text", {}),
    ("chat", {}),
    ("chat", {"min_new_tokens": 12}),
    ("text", {"repetition_penalty": 1.3}),
    ("text", {"no_repeat_ngram_size": 2}),
    ("chat", BEAMS),
    ("chat", BEAMS | {"early_stopping": False, "length_penalty": 0.3}),
    ("text", BEAMS | {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "length_penalty": 2.0}),
]


@pytest.fixture(scope="module")
def model(smollm_fp32):
    return og.Model(smollm_fp32)


def through_eos(generated):
    return generated[: generated.index(EOS) + 1] if EOS in generated else generated


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_tokens(model, smollm_transformers, name, options):
    prompt, options = og.Tokenizer(model).encode(PROMPTS[name]).tolist(), options | {"max_new_tokens": 16}
    ids = torch.tensor([prompt])
    rows = smollm_transformers.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **options).tolist()

    params = make_params(model, **options)
    params.input_ids = prompt
    assert model.generate(params) == rows

    generator = start(model, prompt, **options)
    finish(generator)
    for rank, row in enumerate(rows):
        generated = [token for token in through_eos(row[len(prompt) :]) if token != EOS]
        assert generator.get_sequence(rank).tolist() == prompt + generated


def test_the_sampler_keeps_the_tokens_that_transformers_keeps(model):
    from transformers import MinPLogitsWarper, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    logits = start(model, og.Tokenizer(model).encode("My favourite animal is the")).get_logits()[0]
    for top_k, top_p, min_p in [(12, 0.8, 0.0), (0, 0.35, 0.0), (40, 0.95, 0.3)]:
        scores = torch.tensor(logits)
        warpers = [TemperatureLogitsWarper(0.9), TopKLogitsWarper(top_k or model.vocab_size), TopPLogitsWarper(top_p)]
        for warper in [*warpers, MinPLogitsWarper(min_p)]:
            scores = warper(None, scores)

        options = {"temperature": 0.9, "top_k": top_k, "top_p": top_p, "min_p": min_p}
        generator = start(model, [[5]] * 300, do_sample=True, random_seed=0, **options)
        generator.set_logits(np.tile(logits, 300))
        generator.generate_next_token()
        assert set(generator.get_next_tokens().tolist()) == set(np.flatnonzero(scores.isfinite()).tolist())


def test_scores(model, smollm_transformers):
    tokens = og.Tokenizer(model).encode(" ".join(PROMPTS.values()) * 6).tolist()
    logprobs = smollm_transformers(torch.tensor([tokens])).logits[0].log_softmax(-1)
    assert len(tokens) > 128, "the text should span chunks"
    np.testing.assert_allclose(og.score(model, [tokens])[0], logprobs[range(len(tokens) - 1), tokens[1:]], atol=2e-3)
