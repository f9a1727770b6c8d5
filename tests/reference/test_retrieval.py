"""Published embedding models and a reranker, by name, against sentence-transformers."""

import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

import ortgen as og
from ortgen.tasks.encoding.encoder import runner_of

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TEXTS = [
    "Berlin has about 3.7 million inhabitants.",
    "",
    "Thanks.",
    "  how to boil an egg \n",
    "Crème brûlée, 東京 and 🙂 [SEP] <pad> too",
    "The plot wanders on and on, and nobody in the room can say where it is going. " * 35,
    "Paris is known for its museums, its bridges and its cafés, and draws millions of visitors each year.",
]
PROMPTED = {None: TEXTS, "query: ": TEXTS[:2]}


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "ibm-granite/granite-embedding-small-english-r2",
    ],
)
def test_embeddings(name):
    model = SentenceTransformer(name, device="cpu", model_kwargs={"dtype": torch.float32})
    expected = {prompt: model.encode(texts, prompt=prompt, batch_size=1) for prompt, texts in PROMPTED.items()}
    for precision, least in (("fp32", 0.9999), ("int8", 0.999)):
        encoder = og.Encoder(name, precision=precision, threads=1)
        assert runner_of(encoder).model.tuning_reason.startswith("every layer runs")
        for prompt, theirs in expected.items():
            ours = encoder.embed(PROMPTED[prompt], prompt=prompt)
            lengths = [np.linalg.norm(vectors, axis=1) for vectors in (ours, theirs)]
            assert ((ours * theirs).sum(axis=1) / lengths[0] / lengths[1]).min() >= least
            np.testing.assert_allclose(*lengths, rtol=0.02)


@pytest.mark.parametrize("max_length", [None, 24])
def test_rerank_scores(max_length):
    model = CrossEncoder(RERANKER, device="cpu", max_length=max_length, activation_fn=torch.nn.Sigmoid())
    encoders = [og.Encoder(RERANKER, precision=precision, max_length=max_length) for precision in ("fp32", "int8")]
    for query in ("How many people live in Berlin?", TEXTS[-1]):
        expected = model.predict([(query, text) for text in TEXTS], batch_size=1)
        exact, quantised = (encoder.rerank(query, TEXTS) for encoder in encoders)
        np.testing.assert_allclose(exact, expected, rtol=1e-3)
        np.testing.assert_allclose(quantised, expected, atol=0.02)
