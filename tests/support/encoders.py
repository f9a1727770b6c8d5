"""Tiny encoder exports, and the same arithmetic in plain NumPy.

A token's vector depends on its position, its type and the mean of its row's unmasked tokens, so wrong padding shows.
"""

import json

import numpy as np
import onnx
import tokenizers
from onnx import TensorProto, helper, numpy_helper

WORDS = [f"w{index}" for index in range(40)]
VOCABULARY = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", *WORDS]
WIDTH, POSITIONS = 8, 400
CLASSES = ("low", "middle", "high")
_CHANCE = np.random.default_rng(0)
_SHAPES = {"words": (len(VOCABULARY), WIDTH), "places": (POSITIONS, WIDTH), "types": (2, WIDTH), "head": (WIDTH, 3)}
WEIGHTS = {name: _CHANCE.normal(size=shape).astype(np.float32) for name, shape in _SHAPES.items()}


def make_texts(count, longest=60):
    chance = np.random.default_rng(count)
    return [" ".join(chance.choice(WORDS, chance.integers(0, longest))) for _ in range(count)]


def token_ids(text, max_length=POSITIONS):
    return [1, *map(VOCABULARY.index, text.split()[: max_length - 2]), 2]


def token_vectors(text, max_length=POSITIONS, types=True):
    ids = token_ids(text, max_length)
    inputs = WEIGHTS["words"][ids] + WEIGHTS["places"][: len(ids)] + (WEIGHTS["types"][0] if types else 0)
    return np.tanh(inputs + inputs.mean(axis=0))


def unit(vector):
    return vector / np.linalg.norm(vector)


def embeddings(texts, **options):
    return np.array([unit(token_vectors(text, **options).mean(axis=0)) for text in texts])


def logits(texts):
    return np.array([token_vectors(text)[0] @ WEIGHTS["head"] for text in texts])


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def update_json(path, **changes):
    write_json(path, json.loads(path.read_text(encoding="utf-8")) | changes)


def write_modules(folder, pooling, *later):
    kinds = enumerate(["Transformer", "Pooling", *later])
    write_json(folder / "modules.json", [{"path": f"{i}_{k}", "type": f"sentence_transformers.{k}"} for i, k in kinds])
    write_json(folder / "1_Pooling/config.json", pooling)


def write_tokenizer(folder):
    write_json(folder / "tokenizer_config.json", {"pad_token": "[PAD]", "model_max_length": int(1e30)})
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(VOCABULARY)}, "[UNK]"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    backend.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    backend.enable_truncation(5, direction="left")  # Left over from training, as in many real files.
    backend.save(str(folder / "tokenizer.json"))


def make_encoder(folder, *, graph="model.onnx", tokenizer=".", **graph_options):
    """Write an export; `graph` and `tokenizer` say where in the folder."""
    config = {"model_type": "bert", "max_position_embeddings": POSITIONS, "id2label": dict(enumerate(CLASSES))}
    write_json(folder / "config.json", config)
    write_tokenizer(folder / tokenizer)
    (folder / graph).parent.mkdir(exist_ok=True)
    onnx.save(_graph(**graph_options), folder / graph)
    return folder


def _graph(output="last_hidden_state", *, types=True, mask=True, positions=False, ids=TensorProto.INT64, shape="bs"):
    constants = WEIGHTS | {"zero": np.int64(0), "one": np.int64(1), "axis_1": np.int64([1]), "axis_2": np.int64([2])}
    nodes = []

    def add(kind, *inputs, **attributes):
        nodes.append(helper.make_node(kind, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    length = add("Gather", add("Shape", "input_ids"), "one")
    places = add("Gather", "places", "position_ids" if positions else add("Range", "zero", length, "one"))
    x = add("Add", add("Gather", "words", "input_ids"), places)
    x = add("Add", x, add("Gather", "types", "token_type_ids")) if types else x
    if mask:
        weights = add("Unsqueeze", add("Cast", "attention_mask", to=TensorProto.FLOAT), "axis_2")
        mean = add("Div", add("ReduceSum", add("Mul", x, weights), "axis_1"), add("ReduceSum", weights, "axis_1"))
    else:
        mean = add("ReduceMean", x, axes=[1])
    x = add("Tanh", add("Add", x, mean))
    if output in ("logits", "sentence_embedding"):
        x = add("MatMul", add("Gather", x, "zero", axis=1), "head")
    nodes.append(helper.make_node("Identity", [x], [output.removeprefix("token ")]))

    wanted = {"input_ids": True, "attention_mask": mask, "token_type_ids": types, "position_ids": positions}
    inputs = [helper.make_tensor_value_info(name, ids, list(shape)) for name, is_input in wanted.items() if is_input]
    outputs = [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)]
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "encoder", inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
