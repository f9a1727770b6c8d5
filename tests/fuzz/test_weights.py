"""A checkpoint, an adapter or a GGUF file with a changed tensor or setting either runs or raises an error of ours."""

import json
import math
import re
import shutil
import struct

import pytest

import ortgen as og
from support.folders import KINDS
from support.formats import FORMATS
from support.fuzzing import check_cases
from support.generation import greedy, start
from support.gguf_files import WIDE, make_gguf
from support.lora import add_lora_inputs, write_adapter

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

CHECKPOINTS = {name: pair for name, pair in FORMATS.items() if "export" not in name}
CHECKPOINTS["embedder"] = KINDS["embedder checkpoint"]
ITEM_BYTES = {"U8": 1, "I8": 1, "F8_E4M3": 1, "F16": 2, "BF16": 2, "F32": 4, "I32": 4, "I64": 8}
SETTINGS = [0, 1, 2, 3, -1, 64, 2**31 - 1, 0.5, 1e30, True, "", "llama", "qwen2", "{", [1], [2, 1], [0.5], ["a"]]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Conversions go here."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def mutate_tensors(data, rng):
    """A well-formed safetensors file in which one tensor has other values, or another shape, type or name."""
    (size,) = struct.unpack_from("<Q", data)
    header, values = json.loads(data[8 : 8 + size]), bytearray(data[8 + size :])
    name = rng.choice(sorted(header.keys() - {"__metadata__"}))
    tensor, action = header[name], rng.random()
    first, last = tensor["data_offsets"]
    if action < 0.4:
        values[first:last] = rng.choice([bytes(last - first), b"\xff" * (last - first), rng.randbytes(last - first)])
    elif action < 0.7:
        shape, count = tensor["shape"], math.prod(tensor["shape"])
        tensor["shape"] = rng.choice([shape[::-1], [count], [1, count], [count, 1], [1, *shape]])
    elif action < 0.9:
        width = ITEM_BYTES[tensor["dtype"]]
        tensor["dtype"] = rng.choice([kind for kind, other in ITEM_BYTES.items() if other == width])
    else:
        header[rng.choice([f"{name}s", name.replace("0", "7"), name.partition(".")[2]])] = header.pop(name)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + values


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_mutated_tensors(kind, tmp_path, cache):
    make, run = CHECKPOINTS[kind]
    run(folder := make(tmp_path / "model"))

    def check(rng):
        path = rng.choice(sorted(folder.rglob("*.safetensors")))
        original = path.read_bytes()
        path.write_bytes(mutate_tensors(original, rng))
        try:
            run(folder)
            return True
        except (og.ArgumentError, og.OrtException):
            return False
        finally:
            path.write_bytes(original)
            shutil.rmtree(cache, ignore_errors=True)

    check_cases(check, 4, must_work=0.1)


def test_mutated_onnx_adapters(tiny_fp32, tiny_checkpoint, tmp_path):
    folder = add_lora_inputs(tiny_fp32, tmp_path / "model")
    write_adapter(path := tmp_path / "a.onnx_adapter", tiny_checkpoint, 0)
    original, models = path.read_bytes(), [og.Model(folder, threads=1, tuned=tuned) for tuned in (True, False)]
    names = [match.start() for match in re.finditer(b"lora_", original)]

    def check(rng):
        # A tensor's shape and type lie near its name. Most of the other bytes are weights.
        data = bytearray(original)
        data[(rng.choice([0, *names]) + rng.randrange(-100, 100)) % len(data)] = rng.choice([0, 1, 2, 10, 127, 255])
        path.write_bytes(data)
        adapters = og.Adapters(model := rng.choice(models))
        try:
            adapters.load(path, "a")
            generator = start(model, [5, 6, 7])
            generator.set_active_adapter(adapters, "a")
            generator.generate_next_token()
            return True
        except (og.ArgumentError, og.OrtException):
            return False

    check_cases(check, 40, must_work=0.1)


def mutate_gguf(metadata, tensors, rng):
    """Changes one setting, one entry of a list, or one tensor."""
    key, name, action = rng.choice(list(metadata)[1:]), rng.choice(list(tensors)), rng.random()
    data, form = tensors[name]
    if action < 0.1:
        del metadata[key]
    elif action < 0.6 and isinstance(values := metadata[key], list) and rng.random() < 0.7:
        alike = [value for value in (*SETTINGS, values[0]) if type(value) is type(values[0])]
        values[rng.randrange(len(values))] = rng.choice(alike)
    elif action < 0.6:
        metadata[key] = rng.choice(SETTINGS)
    elif action < 0.7:
        del tensors[name]
    elif action < 0.85:
        tensors[name] = rng.choice([(data[:-1], form), (data[None], form), rng.choice(list(tensors.values()))])
    else:
        tensors[name] = data.copy(), form
        tensors[name][0].view("u1").flat[:] = list(rng.randbytes(data.nbytes))


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_1", "Q4_K", "F16"])
def test_mutated_gguf_files(kind, tmp_path):
    shape = WIDE if kind == "Q4_K" else {"num_hidden_layers": 1}

    def check(rng):
        path = tmp_path / "case/in/model.gguf"
        make_gguf(path, kind, edit=lambda *parts: mutate_gguf(*parts, rng), **shape)
        try:
            model = og.Model(path, threads=1)
            greedy(model, og.Tokenizer(model).encode("Hello there"), 1)
            return True
        except (og.ArgumentError, og.OrtException):
            return False
        finally:
            shutil.rmtree(tmp_path / "case")

    check_cases(check, 8, must_work=0.1)
