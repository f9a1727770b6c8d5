"""A tiny random BERT checkpoint, and the same model in plain NumPy."""

import math

import numpy as np
from safetensors.numpy import save_file

from support.encoders import VOCABULARY, token_ids, unit, write_json, write_tokenizer

WIDTH, HEADS, LAYERS, POSITIONS = 32, 2, 2, 80
CONFIG = {
    "model_type": "bert",
    "vocab_size": len(VOCABULARY),
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": POSITIONS,
}


def _weights():
    chance, sizes = np.random.default_rng(0), {"word": len(VOCABULARY), "position": POSITIONS, "token_type": 2}
    weights = {f"embeddings.{name}_embeddings.weight": chance.normal(size=(n, WIDTH)) for name, n in sizes.items()}
    linears, norms = {"pooler.dense": (WIDTH, WIDTH), "classifier": (2, WIDTH)}, ["embeddings.LayerNorm"]
    for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            linears[f"{layer}.attention.{name}"] = (WIDTH, WIDTH)
        linears |= {f"{layer}.intermediate.dense": (2 * WIDTH, WIDTH), f"{layer}.output.dense": (WIDTH, 2 * WIDTH)}
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
    for name, shape in linears.items():
        weights[f"{name}.weight"] = chance.normal(0, shape[1] ** -0.5, shape)
        weights[f"{name}.bias"] = chance.normal(0, 0.1, shape[0])
    for name in norms:
        weights |= {f"{name}.weight": chance.normal(1, 0.1, WIDTH), f"{name}.bias": chance.normal(0, 0.1, WIDTH)}
    return {name: tensor.astype(np.float32) for name, tensor in weights.items()}


WEIGHTS = _weights()


def make_bert(folder, classes=0, rename=lambda name: name, **config):
    """An embedding model, or one with a head for one or two `classes`."""
    body = {name: tensor for name, tensor in WEIGHTS.items() if not name.startswith("classifier")}
    if classes:
        body = {f"bert.{name}": tensor for name, tensor in body.items()}
        body |= {name: WEIGHTS[name][:classes] for name in ("classifier.weight", "classifier.bias")}
    kind = "BertForSequenceClassification" if classes else "BertModel"
    write_json(folder / "config.json", CONFIG | {"architectures": [kind]} | config)
    save_file({rename(name): tensor for name, tensor in body.items()}, folder / "model.safetensors")
    write_tokenizer(folder)
    return folder


def _linear(name, x):
    return x @ WEIGHTS[f"{name}.weight"].T + WEIGHTS[f"{name}.bias"]


def _norm(name, x):
    x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
    return x * WEIGHTS[f"{name}.weight"] + WEIGHTS[f"{name}.bias"]


def token_vectors(ids, types=0):
    rows = {"word": ids, "position": np.arange(len(ids)), "token_type": types}
    x = sum(WEIGHTS[f"embeddings.{name}_embeddings.weight"][index].astype(float) for name, index in rows.items())
    x = _norm("embeddings.LayerNorm", x)
    for layer in (f"encoder.layer.{index}" for index in range(LAYERS)):
        parts = (_linear(f"{layer}.attention.self.{name}", x) for name in ("query", "key", "value"))
        q, k, v = (part.reshape(len(ids), HEADS, -1).swapaxes(0, 1) for part in parts)
        odds = np.exp(q @ k.swapaxes(1, 2) / math.sqrt(WIDTH / HEADS))
        mixed = (odds / odds.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = _norm(f"{layer}.attention.output.LayerNorm", x + _linear(f"{layer}.attention.output.dense", mixed))
        inner = _linear(f"{layer}.intermediate.dense", x)
        inner *= (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2
        x = _norm(f"{layer}.output.LayerNorm", x + _linear(f"{layer}.output.dense", inner))
    return x


def embeddings(texts):
    return np.array([unit(token_vectors(token_ids(text, POSITIONS)).mean(axis=0)) for text in texts])


def scores(query, documents, classes=1):
    """For pairs that need no cutting."""
    first, found = token_ids(query), []
    for second in (token_ids(document)[1:] for document in documents):
        vectors = token_vectors(first + second, [0] * len(first) + [1] * len(second))
        logits = _linear("classifier", np.tanh(_linear("pooler.dense", vectors[0])))
        found.append(1 / (1 + np.exp(-logits[0] if classes == 1 else logits[0] - logits[1])))
    return np.array(found)
