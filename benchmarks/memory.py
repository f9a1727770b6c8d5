"""Measure the peak memory of converting a large random checkpoint, and of loading and running the result.

    python benchmarks/memory.py

The checkpoint has the layers and the vocabulary of Llama 3 8B, in bfloat16; the default count of layers makes it
10.4 GB. It and its conversion are written to a temporary folder, and deleted.
"""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from suite.report import table
from suite.workspace import run

HIDDEN, INNER, HEADS, KV_HEADS, VOCABULARY = 4096, 14336, 32, 8, 128256
GENERATE = """
import sys, ortgen
model = ortgen.Model(sys.argv[1])
generator = ortgen.Generator(model, ortgen.GeneratorParams(model))
generator.append_tokens([5, 6, 7, 8])
generator.generate_next_token()
print(model.info.reason)
"""


def shards(layers: int) -> Iterator[dict[str, tuple[int, ...]]]:
    """The shapes of each file's tensors."""
    yield {"model.embed_tokens": (VOCABULARY, HIDDEN), "model.norm": (HIDDEN,)}
    yield {"lm_head": (VOCABULARY, HIDDEN)}
    keys = HIDDEN // HEADS * KV_HEADS
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (HIDDEN,)),
        **dict.fromkeys(("self_attn.q_proj", "self_attn.o_proj"), (HIDDEN, HIDDEN)),
        **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (keys, HIDDEN)),
        **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (INNER, HIDDEN)),
        "mlp.down_proj": (HIDDEN, INNER),
    }
    for layer in range(layers):
        yield {f"model.layers.{layer}.{name}": shape for name, shape in shapes.items()}


def write_checkpoint(folder: Path, layers: int) -> int:
    """Returns the count of weights. Each tensor repeats a short random run, which costs no more than copying."""
    random, files, count = np.random.default_rng(0), dict[str, str](), 0
    for index, shapes in enumerate(shards(layers)):
        tensors = {
            f"{name}.weight": np.resize(random.normal(0, 0.02, 100_003).astype(ml_dtypes.bfloat16), shape)
            for name, shape in shapes.items()
        }
        save_file(tensors, folder / f"part-{index}.safetensors")
        files |= dict.fromkeys(tensors, f"part-{index}.safetensors")
        count += sum(map(math.prod, shapes.values()))
    sizes = {"hidden_size": HIDDEN, "intermediate_size": INNER, "vocab_size": VOCABULARY, "num_hidden_layers": layers}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "eos_token_id": 1} | sizes | heads))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return count


def peak_bytes(*arguments: object) -> tuple[float, str]:
    """Of Python with these arguments, and what it printed."""
    meter = Path(__file__).with_name("suite") / "peak_memory.py"
    printed, _, mebibytes = run(sys.executable, meter, sys.executable, *arguments).strip().rpartition("\n")
    return float(mebibytes) * 2**20, printed.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--layers", type=int, default=19, help="each adds 0.44 GB to the checkpoint")
    parser.add_argument("--precision", choices=["int8", "int4"], default="int8", help="int4 is not calibrated")
    parser.add_argument("--scratch", type=Path, help="where to make the temporary folder")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        count, result = write_checkpoint(Path(scratch), args.layers), Path(scratch, "converted")
        options = ["-o", result, "--precision", args.precision, "--fast"]
        converting, _ = peak_bytes("-m", "ortgen", "convert", scratch, *options)
        loading, path = peak_bytes("-c", GENERATE, result)
        size = sum(file.stat().st_size for file in result.iterdir())
    print(path, file=sys.stderr)
    sizes = {
        "checkpoint": 2 * count,
        "result": size,
        "peak while converting": converting,
        "peak while running": loading,
    }
    cells = [f"{count / 1e9:.2f} billion", *(f"{value / 1e9:.2f} GB" for value in sizes.values())]
    print(table(["weights", *sizes], [cells]))


if __name__ == "__main__":
    main()
