"""One tiny GPT-2 in every export's form: Optimum's real files, and variants with edited inputs and outputs."""

import functools
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from support.checkpoints import VOCAB_SIZE, write_tokenizer

FIXTURES = Path(__file__).parent.parent / "fixtures" / "optimum_gpt2"
CONTEXT_LENGTH = 320
LAYERS, HEADS, HEAD_SIZE = 2, 2, 8


@functools.cache
def _reference_session():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(FIXTURES / "no_cache.onnx", options)


def reference_logits(tokens):
    """[len(tokens), vocabulary], from the cache-less export in plain ONNX Runtime."""
    ids = np.array([tokens], np.int64)
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    return _reference_session().run(["logits"], feed)[0][0]


def reference_greedy(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(reference_logits(tokens)[-1].argmax()))
    return tokens[len(prompt) :]


def write_export(folder, variant, name="model.onnx"):
    """Write the variant's graph, config.json and the tokenizer into `folder`, and return it."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(VARIANTS[variant](), folder / name)
    shutil.copy(FIXTURES / "config.json", folder)
    write_tokenizer(folder)
    return folder


def rewire(model, before="() => () {}", after="() => () {}"):
    """Put two graphs, in ONNX's text syntax, around the model.

    `before` computes the model's input x as `inner_x`, and `after` reads its output y as `inner_y`. The inputs of
    `before` and the outputs of `after` become the model's, in place of those.
    """
    graph = model.graph
    first, last = (onnx.parser.parse_graph(f"part {text}") for text in (before, after))
    made = {name for node in first.node for name in node.output}
    read = {name for node in last.node for name in node.input}
    for values, inner in ((graph.input, made), (graph.output, read)):
        for value in [value for value in values if f"inner_{value.name}" in inner]:
            for names in [names for node in graph.node for names in (node.input, node.output)]:
                names[:] = [f"inner_{name}" if name == value.name else name for name in names]
            values.remove(value)
    nodes = [*first.node, *graph.node, *last.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.input.extend(first.input)
    graph.output.extend(last.output)
    graph.initializer.extend([*first.initializer, *last.initializer])
    return model


def _load(name):
    return onnx.load(FIXTURES / f"{name}.onnx")


def _cache_names():
    return [(f"past_key_values.{n}.{part}", f"present.{n}.{part}") for n in range(LAYERS) for part in ("key", "value")]


def _without_positions(base):
    """Positions count columns, as in legacy exports, so padding on the left would shift them."""
    return rewire(
        _load(base),
        """() => () <int64 one = {1}> {
            ids_shape = Shape(input_ids)
            mask_shape = Shape(attention_mask)
            new = Gather(ids_shape, one)
            end = Gather(mask_shape, one)
            start = Sub(end, new)
            columns = Range(start, end, one)
            inner_position_ids = Expand(columns, ids_shape)
        }""",
    )


def _int32():
    names = {"input_ids": "S", "attention_mask": "T", "position_ids": "S"}
    inputs = ", ".join(f"int32[B, {width}] {name}" for name, width in names.items())
    casts = " ".join(f"inner_{name} = Cast<to=7>({name})" for name in names)
    return rewire(_load("with_past"), f"({inputs}) => () {{ {casts} }}")


def _float16():
    model = _load("with_past")
    for past, present in _cache_names():
        cast = f'"{present}" = Cast<to=10>("inner_{present}")'
        before = f'(float16[B, {HEADS}, P, {HEAD_SIZE}] "{past}") => () {{ "inner_{past}" = Cast<to=1>("{past}") }}'
        after = f'() => (float16[B, {HEADS}, T, {HEAD_SIZE}] "{present}") {{ {cast} }}'
        rewire(model, before, after)
    return rewire(model, after=f"() => (float16[B, S, {VOCAB_SIZE}] logits) {{ logits = Cast<to=10>(inner_logits) }}")


def _combined_cache():
    model = _load("with_past")
    for n in range(LAYERS):
        before = f"""(float[2, B, {HEADS}, P, {HEAD_SIZE}] past_{n}) => () <int64 k{n} = {{0}}, int64 v{n} = {{1}}> {{
            "inner_past_key_values.{n}.key" = Gather(past_{n}, k{n})
            "inner_past_key_values.{n}.value" = Gather(past_{n}, v{n})
        }}"""
        after = f"""() => (float[2, B, {HEADS}, T, {HEAD_SIZE}] present_{n}) <int64[1] front{n} = {{0}}> {{
            keys{n} = Unsqueeze("inner_present.{n}.key", front{n})
            values{n} = Unsqueeze("inner_present.{n}.value", front{n})
            present_{n} = Concat<axis=0>(keys{n}, values{n})
        }}"""
        rewire(model, before, after)
    return model


def _last_logits(base):
    after = f"""() => (float[B, 1, {VOCAB_SIZE}] logits) <int64[1] last = {{-1}}> {{
        logits = Gather<axis=1>(inner_logits, last)
    }}"""
    return rewire(_load(base), after=after)


def _logits_to_keep():
    after = f"""() => (float[B, K, {VOCAB_SIZE}] logits) <int64[1] axis = {{1}}, int64[1] far = {{9999}}> {{
        back = Neg(num_logits_to_keep)
        start = Reshape(back, axis)
        logits = Slice(inner_logits, start, far, axis)
    }}"""
    return rewire(_load("with_past"), "(int64 num_logits_to_keep) => () {}", after)


def _zoo(width):
    """The model zoo's form, with its output shape frozen at 8 tokens."""
    before = """(int64[A, B, C] input1) => () <int64[1] front = {0}, int64 unit = {1}> {
        inner_input_ids = Squeeze(input1, front)
        input_shape = Shape(inner_input_ids)
        inner_attention_mask = Expand(unit, input_shape)
    }"""
    after = f"""() => (float[1, 1, 8, {width}] output1) <int64[1] width = {{{width}}}, int64[1] final = {{-1}}> {{
        narrowed = Slice(inner_logits, front, width, final)
        output1 = Unsqueeze(narrowed, front)
    }}"""
    return rewire(_without_positions("no_cache"), before, after)


def _scorer():
    """Gives token_logprobs, and no logits."""
    after = """() => (float[B, N] token_logprobs) <int64[1] c0 = {0}, int64[1] c1 = {1}, int64[1] c2 = {2},
                                                  int64[1] last = {-1}, int64[1] far = {9999}> {
        predicting = Slice(inner_logits, c0, last, c1)
        logprobs = LogSoftmax<axis=-1>(predicting)
        following = Slice(input_ids, c1, far, c1)
        targets = Unsqueeze(following, c2)
        picked = GatherElements<axis=2>(logprobs, targets)
        token_logprobs = Squeeze(picked, c2)
    }"""
    return rewire(_without_positions("no_cache"), after=after)


def _extra_tensors():
    """Adds the input `bias` to each row's logits, and gives their maximum as the output `peak`."""
    after = f"""() => (float[B, S, {VOCAB_SIZE}] logits, float[B, S] peak) <int64[1] last = {{-1}}> {{
        logits = Add(inner_logits, bias)
        peak = ReduceMax<keepdims=0>(logits, last)
    }}"""
    return rewire(_load("with_past"), f"(float[B, 1, {VOCAB_SIZE}] bias) => () {{}}", after)


GENERATING_VARIANTS = {
    "with_past": lambda: _load("with_past"),
    "merged": lambda: _load("merged"),
    "no_cache": lambda: _load("no_cache"),
    "no_cache_no_positions": lambda: _without_positions("no_cache"),
    "no_cache_last_logits": lambda: _last_logits("no_cache"),
    "no_positions": lambda: _without_positions("with_past"),
    "int32": _int32,
    "float16": _float16,
    "combined_cache": _combined_cache,
    "last_logits": lambda: _last_logits("with_past"),
    "logits_to_keep": _logits_to_keep,
    "zoo": lambda: _zoo(VOCAB_SIZE),
}
VARIANTS = GENERATING_VARIANTS | {
    "zoo_headless": lambda: _zoo(HEADS * HEAD_SIZE),
    "scorer": _scorer,
    "extra_tensors": _extra_tensors,
}
