"""Tiny random Hugging Face checkpoints of every family, made without PyTorch."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

VOCAB_SIZE = 384
CONTEXT_LENGTH = 512
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
PAD_ID, BOS_ID, EOS_ID = 0, 1, 2
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

_CORPUS = (
    "The quick brown fox jumps over the lazy dog. Why is the sky blue? Hello world, hello there! "
    "The system tells the assistant what the user wants, and the assistant answers the question in a few words. "
    "Once upon a time there was a little model that generated one token after another until it stopped."
)
_COMMON = {"vocab_size": VOCAB_SIZE, "pad_token_id": PAD_ID, "bos_token_id": BOS_ID, "eos_token_id": EOS_ID}
_LLAMA = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT_LENGTH,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
}
_GEMMA = _LLAMA | {"head_dim": 32, "query_pre_attn_scalar": 24, "sliding_window": 8, "tie_word_embeddings": True}
FAMILY_CONFIGS = {
    "llama": _LLAMA,
    "mistral": _LLAMA | {"sliding_window": 8},
    "qwen2": _LLAMA,
    "qwen3": _LLAMA | {"head_dim": 32},
    "phi3": _LLAMA,
    "gemma2": _GEMMA | {"attn_logit_softcapping": 5.0, "final_logit_softcapping": 10.0},
    "gemma3_text": _GEMMA | {"sliding_window_pattern": 2, "rope_local_base_freq": 100.0},
    "smollm3": _LLAMA | {"no_rope_layer_interval": 2, "tie_word_embeddings": True},
    "gpt2": {"n_embd": 64, "n_head": 4, "n_layer": 2, "n_positions": CONTEXT_LENGTH, "tie_word_embeddings": True},
}
# Overrides for "llama": even at 4 bits, the columns of each product are cut into several tasks, of unequal sizes.
WIDE = {"hidden_size": 256, "intermediate_size": 608}
# Overrides for "phi3": the rotary factors switch once a sequence is longer than 32 tokens.
LONGROPE = {
    "original_max_position_embeddings": 32,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6, 1.7],
        "long_factor": [1.5, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0],
    },
}


def make_checkpoint(folder, family="llama", *, seed=0, dtype=np.float32, shards=1, **overrides):
    """Write a checkpoint into `folder` and return its path. `overrides` go into config.json."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = {"model_type": family} | _COMMON | FAMILY_CONFIGS[family] | overrides
    (folder / "config.json").write_text(json.dumps(config))
    random = RandomTensors(seed)
    (_gpt2_tensors if family == "gpt2" else _llama_tensors)(random, config)
    _save(folder, {name: tensor.astype(dtype) for name, tensor in random.tensors.items()}, shards)
    write_tokenizer(folder)
    return folder


def write_tokenizer(folder):
    """Write a byte-level BPE tokenizer of VOCAB_SIZE tokens, with a ChatML template."""
    (folder / "tokenizer.json").write_text(_tokenizer_json(), encoding="utf-8")
    names = dict(zip(["pad_token", "bos_token", "eos_token"], SPECIAL_TOKENS, strict=True))
    config = {"tokenizer_class": "GPT2Tokenizer", "chat_template": CHAT_TEMPLATE, **names}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def train_byte_level(corpus, vocab_size, special_tokens):
    """A BPE tokenizer of GPT-2's kind."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size, special_tokens=special_tokens, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    return tokenizer


@cache
def _tokenizer_json():
    tokenizer = train_byte_level([_CORPUS], VOCAB_SIZE, SPECIAL_TOKENS)
    assert tokenizer.get_vocab_size() == VOCAB_SIZE
    return tokenizer.to_str()


class RandomTensors:
    """Weights that keep activations near unit size, so that the context matters as much as the last token."""

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)
        self.tensors = {}

    def add(self, name, shape, deviation, mean=0.0):
        self.tensors[name] = mean + deviation * self._random.standard_normal(shape, dtype=np.float32)

    def linear(self, module, rows, columns, *, bias=False, transposed=False):
        self.add(f"{module}.weight", (columns, rows) if transposed else (rows, columns), 1.2 * columns**-0.5)
        if bias:
            self.add(f"{module}.bias", rows, 0.2)

    def norm(self, module, width, *, mean=1.0, bias=False):
        self.add(f"{module}.weight", width, 0.2, mean)
        if bias:
            self.add(f"{module}.bias", width, 0.1)

    def vocabulary(self, embedding, config, hidden):
        for module in [embedding] if config["tie_word_embeddings"] else [embedding, "lm_head"]:
            self.add(f"{module}.weight", (config["vocab_size"], hidden), 2 * hidden**-0.5)


def _llama_tensors(random, config):
    family, hidden, mlp = config["model_type"], config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim") or hidden // config["num_attention_heads"]
    q, kv = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    gemma, attention_bias, mlp_bias = family.startswith("gemma"), config.get("attention_bias"), config.get("mlp_bias")
    mean = 0.0 if gemma else 1.0
    random.vocabulary("model.embed_tokens", config, hidden)
    random.norm("model.norm", hidden, mean=mean)
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        for name, rows in ({"qkv": q + 2 * kv} if family == "phi3" else {"q": q, "k": kv, "v": kv}).items():
            random.linear(f"{layer}.self_attn.{name}_proj", rows, hidden, bias=attention_bias or family == "qwen2")
        random.linear(f"{layer}.self_attn.o_proj", hidden, q, bias=attention_bias)
        for name, rows in ({"gate_up": 2 * mlp} if family == "phi3" else {"gate": mlp, "up": mlp}).items():
            random.linear(f"{layer}.mlp.{name}_proj", rows, hidden, bias=mlp_bias)
        random.linear(f"{layer}.mlp.down_proj", hidden, mlp, bias=mlp_bias)
        for name in ["input", "post_attention", *(["pre_feedforward", "post_feedforward"] if gemma else [])]:
            random.norm(f"{layer}.{name}_layernorm", hidden, mean=mean)
        for name in "qk" if family in ("qwen3", "gemma3_text") else "":
            random.norm(f"{layer}.self_attn.{name}_norm", head, mean=mean)


def _gpt2_tensors(random, config):
    hidden = config["n_embd"]
    mlp = config.get("n_inner") or 4 * hidden
    random.vocabulary("transformer.wte", config, hidden)
    random.add("transformer.wpe.weight", (config["n_positions"], hidden), 0.2)
    random.norm("transformer.ln_f", hidden, bias=True)
    shapes = {
        "attn.c_attn": (3 * hidden, hidden),
        "attn.c_proj": (hidden, hidden),
        "mlp.c_fc": (mlp, hidden),
        "mlp.c_proj": (hidden, mlp),
    }
    for index in range(config["n_layer"]):
        for name, shape in shapes.items():
            random.linear(f"transformer.h.{index}.{name}", *shape, bias=True, transposed=True)
        for name in ("ln_1", "ln_2"):
            random.norm(f"transformer.h.{index}.{name}", hidden, bias=True)


def _save(folder, tensors, shards):
    files = [f"model-{index + 1:05}-of-{shards:05}.safetensors" for index in range(shards)]
    if shards == 1:
        files = ["model.safetensors"]
    weight_map = {name: files[index % shards] for index, name in enumerate(tensors)}
    for file in files:
        part = {name: tensor for name, tensor in tensors.items() if weight_map[name] == file}
        save_file(part, folder / file, metadata={"format": "pt"})
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
