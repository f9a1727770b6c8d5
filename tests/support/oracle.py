"""A plain NumPy Llama in float64, with no cache: the answer that everything faster must match."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file


class NumpyLlama:
    """Runs a "llama" checkpoint of `make_checkpoint`, with unscaled rotary positions."""

    def __init__(self, checkpoint):
        self.config = json.loads((Path(checkpoint) / "config.json").read_text())
        files = Path(checkpoint).glob("*.safetensors")
        self._weights = {name: value.astype(np.float64) for file in files for name, value in load_file(file).items()}

    def logits(self, tokens):
        """[len(tokens), vocabulary]: row i predicts the token after tokens[i]."""
        x = self._weights["model.embed_tokens.weight"][np.asarray(tokens)]
        for index in range(self.config["num_hidden_layers"]):
            layer = f"model.layers.{index}"
            x = x + self._attention(f"{layer}.self_attn", self._norm(f"{layer}.input_layernorm", x))
            x = x + self._mlp(f"{layer}.mlp", self._norm(f"{layer}.post_attention_layernorm", x))
        head = "lm_head" if "lm_head.weight" in self._weights else "model.embed_tokens"
        return self._linear(head, self._norm("model.norm", x))

    def greedy(self, prompt, count):
        """The `count` most likely next tokens, one after another. EOS does not stop it."""
        tokens = [int(token) for token in prompt]
        for _ in range(count):
            tokens.append(int(self.logits(tokens)[-1].argmax()))
        return tokens[len(prompt) :]

    def _linear(self, module, x):
        return x @ self._weights[f"{module}.weight"].T + self._weights.get(f"{module}.bias", 0)

    def _norm(self, module, x):
        size = np.sqrt((x * x).mean(axis=-1, keepdims=True) + self.config["rms_norm_eps"])
        return x / size * self._weights[f"{module}.weight"]

    def _mlp(self, module, x):
        gate, up = self._linear(f"{module}.gate_proj", x), self._linear(f"{module}.up_proj", x)
        return self._linear(f"{module}.down_proj", gate / (1 + np.exp(-gate)) * up)

    def _attention(self, module, x):
        heads, kv_heads = self.config["num_attention_heads"], self.config["num_key_value_heads"]

        def project(name, count):  # [heads, tokens, head size]
            values = self._linear(f"{module}.{name}_proj", x).reshape(len(x), count, -1)
            return values.swapaxes(0, 1).repeat(heads // count, axis=0)

        q, k, v = self._rotate(project("q", heads)), self._rotate(project("k", kv_heads)), project("v", kv_heads)
        scores = np.where(np.tri(len(x), dtype=bool), q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1]), -np.inf)
        mixed = np.exp(log_softmax(scores)) @ v
        return self._linear(f"{module}.o_proj", mixed.swapaxes(0, 1).reshape(len(x), -1))

    def _rotate(self, x):
        half = x.shape[-1] // 2
        angles = np.outer(np.arange(x.shape[1]), self.config["rope_theta"] ** (-np.arange(half) / half))
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], axis=-1)


def log_softmax(logits):
    """Log-probabilities along the last axis, in float64."""
    shifted = np.asarray(logits, np.float64) - np.max(logits, axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def mean_kl(expected_logits, logits):
    """The KL divergence of `logits` from `expected_logits`, in nats, averaged over the positions."""
    expected = log_softmax(expected_logits)
    return float((np.exp(expected) * (expected - log_softmax(logits))).sum(axis=-1).mean())
