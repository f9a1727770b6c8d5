"""`ortgen rerank`, and the other commands on an encoder's checkpoint."""

import json

import numpy as np
import pytest

from support import bert
from support.encoders import make_texts


def test_prints_the_best_first(cli, tmp_path):
    documents = [text for text in make_texts(12) if text]
    scores, model = bert.scores("w1", documents), bert.make_bert(tmp_path / "model", 1)
    status, out, err = cli("rerank", model, "w1", "--top=3", "--precision=fp32", stdin="\r\n".join(documents).encode())
    best = [
        {"index": i, "score": pytest.approx(scores[i], abs=1e-5), "text": documents[i]} for i in np.argsort(-scores)
    ]
    assert (status, err, list(map(json.loads, out.splitlines()))) == (0, "", best[:3])


def test_an_embedding_model_is_refused(cli, tmp_path):
    status, _, err = cli("rerank", bert.make_bert(tmp_path / "model"), "w1", "w2")
    assert (status, "needs a cross-encoder" in err) == (1, True)


def test_pull_convert_and_info(cli, tmp_path):
    model = bert.make_bert(tmp_path / "model")
    assert "is ready (int8" in cli("pull", model)[2]
    assert "Wrote out (fp32" in cli("convert", model, "-o", "out", "--precision", "fp32")[2]
    facts = json.loads(cli("info", "out", "--json")[1])["model"]
    assert (facts["kind"], facts["precision"], facts["dimensions"]) == ("embedding", "fp32", bert.WIDTH)
