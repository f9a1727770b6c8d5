"""Real encoders, against transformers."""

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import ortgen as og
from ortgen.tasks.encoding.encoder import runner_of

MINILM = "Xenova/all-MiniLM-L6-v2"
MINILM_CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [
    "A warm, funny and moving film.",
    "",
    "I wanted those two hours back, and so did everybody else in the room.",
    "It is a film.",
    "Crème brûlée, 東京 and 🙂 [SEP] too",
    "The plot wanders on and on. " * 2000,
    "Dull, slow and far too long.",
]


def reference_outputs(model, name):
    """One text at a time, so with no padding."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    rows = [tokenizer(text, truncation=True, max_length=512, return_tensors="pt") for text in TEXTS]
    with torch.no_grad():
        return [model(row["input_ids"])[0][0] for row in rows]


def test_minilm_embeddings():
    states = reference_outputs(AutoModel.from_pretrained(MINILM_CHECKPOINT), MINILM_CHECKPOINT)
    expected = torch.nn.functional.normalize(torch.stack([tokens.mean(0) for tokens in states])).numpy()
    encoder = og.Encoder(MINILM, threads=1)
    assert runner_of(encoder).model.tuning_reason.startswith("every layer runs")
    vectors = encoder.embed(TEXTS)
    assert (vectors * expected).sum(axis=1).min() >= 0.9999
    np.testing.assert_allclose(vectors, expected, atol=1e-5)


def test_minilm_routes_by_meaning():
    routes = {"billing": ["How do I get a refund?"], "support": ["I forgot my password."]}
    router = og.Router(MINILM, routes=routes, threshold=0.3)
    texts = ["Please give me my money back.", "I cannot log in.", "What do pandas eat?"]
    assert [router.route(text).label for text in texts] == ["billing", "support", None]


@pytest.mark.filterwarnings("ignore")
def test_distilbert_classes(tmp_path):
    model = AutoModelForSequenceClassification.from_pretrained(SST2, attn_implementation="eager").eval()
    expected = torch.stack(reference_outputs(model, SST2)).softmax(1).numpy()
    tokenizer = AutoTokenizer.from_pretrained(SST2)
    sample, names = tokenizer(TEXTS[:2], padding=True, return_tensors="pt"), ["input_ids", "attention_mask"]
    torch.onnx.export(
        model,
        tuple(sample[name] for name in names),
        tmp_path / "model.onnx",
        input_names=names,
        output_names=["logits"],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in names},
        dynamo=False,
    )
    model.config.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path / "tokenizer")

    labels, probabilities = og.Encoder(tmp_path, threads=1).classify(TEXTS)
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)
    assert (labels[0], labels[-1]) == ("POSITIVE", "NEGATIVE")

    # The checkpoint has only a vocab.txt.
    np.testing.assert_allclose(og.Encoder(SST2, precision="fp32").classify(TEXTS).probabilities, expected, atol=1e-4)
