"""A tiny random Whisper: its checkpoint, the same model in plain NumPy, and audio to play to it."""

import json
import math
from functools import cache

import av
import numpy as np
import onnx.parser
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import ortgen as og
from ortgen.tasks.speech.transcriber import engine_of
from ortgen.tasks.speech.window_decoder import Decoding, WindowDecoder
from support.checkpoints import RandomTensors

RATE = 16000
LANGUAGES = ("en", "de", "fr")
_SPECIAL = ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe"]
_SPECIAL += ["startoflm", "startofprev", "nospeech", "notimestamps"]
TOKEN = {name: 256 + index for index, name in enumerate(_SPECIAL)}
END, START, FIRST_TIMESTAMP = TOKEN["endoftext"], TOKEN["startoftranscript"], TOKEN["notimestamps"] + 1
VOCAB_SIZE = FIRST_TIMESTAMP + 1501
CONTEXT_LENGTH = 48
LENGTH = 14
PROMPT = [START, TOKEN["en"], TOKEN["transcribe"], TOKEN["notimestamps"]]
PROMPT_TEXT = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
SUPPRESSED = list(range(0, 256, 2))


def make_whisper(folder, width=32, mels=80, **overrides):
    """Write a checkpoint with a byte-level tokenizer, and return its folder."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"model_type": "whisper", "architectures": ["WhisperForConditionalGeneration"], "is_encoder_decoder": True}
    config |= {"d_model": width, "num_mel_bins": mels, "vocab_size": VOCAB_SIZE, "decoder_start_token_id": START}
    config |= {"max_source_positions": 1500, "max_target_positions": CONTEXT_LENGTH, "begin_suppress_tokens": None}
    config |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), END)
    for stack, layers in (("encoder", 1), ("decoder", 2)):
        config |= {f"{stack}_layers": layers, f"{stack}_attention_heads": 2, f"{stack}_ffn_dim": 2 * width}
    (folder / "config.json").write_text(json.dumps(config | overrides))
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": SUPPRESSED}))
    save_file(_tensors(config), folder / "model.safetensors", {"format": "pt"})
    write_whisper_tokenizer(folder)
    return folder


def write_whisper_tokenizer(folder):
    """The 256 bytes, then Whisper's special tokens. Like older ones, it does not spell the timestamps."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in _SPECIAL])
    tokenizer.save(str(folder / "tokenizer.json"))


def _tensors(config):
    width, random = config["d_model"], RandomTensors(0)
    for name, channels in (("conv1", config["num_mel_bins"]), ("conv2", width)):
        random.add(f"encoder.{name}.weight", (width, channels, 3), channels**-0.5)
        random.add(f"encoder.{name}.bias", width, 0.1)
    random.add("encoder.embed_positions.weight", (1500, width), 0.3)
    random.add("decoder.embed_positions.weight", (CONTEXT_LENGTH, width), 1.0)
    random.add("decoder.embed_tokens.weight", (VOCAB_SIZE, width), 0.5)
    # Or the timestamps, which are most of the vocabulary, would close every segment at once.
    random.tensors["decoder.embed_tokens.weight"][FIRST_TIMESTAMP:] *= 0.5
    for stack, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        random.norm(f"{stack}.layer_norm", width, bias=True)
        for layer in (f"{stack}.layers.{index}" for index in range(config[f"{stack}_layers"])):
            for attention in attentions:
                random.norm(f"{layer}.{attention}_layer_norm", width, bias=True)
                for part in ("q", "k", "v", "out"):
                    random.linear(f"{layer}.{attention}.{part}_proj", width, width, bias=part != "k")
            random.norm(f"{layer}.final_layer_norm", width, bias=True)
            random.linear(f"{layer}.fc1", 2 * width, width, bias=True)
            random.linear(f"{layer}.fc2", width, 2 * width, bias=True)
    return {f"model.{name}": tensor for name, tensor in random.tensors.items()}


class NumpyWhisper:
    """No cache and no batches."""

    def __init__(self, checkpoint):
        stored = load_file(checkpoint / "model.safetensors")
        self._weights = {name.removeprefix("model."): tensor for name, tensor in stored.items()}

    def encode(self, features):
        """[mels, 3000] to [1500, width]."""
        x = self._convolve("encoder.conv2", self._convolve("encoder.conv1", features.T))[::2]
        x = x + self._weights["encoder.embed_positions.weight"]
        x = self._mlp("encoder.layers.0", self._attend("encoder.layers.0.self_attn", x))
        return self._norm("encoder.layer_norm", x)

    def logits(self, encoded, tokens, cross_weights=None):
        """[len(tokens), vocabulary]. Each head of cross-attention adds its weights to the list `cross_weights`."""
        table = self._weights["decoder.embed_tokens.weight"]
        x = table[list(tokens)] + self._weights["decoder.embed_positions.weight"][: len(tokens)]
        for layer in ("decoder.layers.0", "decoder.layers.1"):
            x = self._attend(f"{layer}.self_attn", x, causal=True)
            x = self._mlp(layer, self._attend(f"{layer}.encoder_attn", x, encoded, record=cross_weights))
        return self._norm("decoder.layer_norm", x) @ table.T

    def greedy(self, encoded, prompt, length, rules=lambda logits, generated: logits):
        """The prompt and what follows it, up to `length` tokens or just before the end token."""
        tokens = list(prompt)
        while len(tokens) < length:
            token = int(rules(self.logits(encoded, tokens)[-1], tokens[len(prompt) :]).argmax())
            if token == END:
                break
            tokens.append(token)
        return tokens

    def _convolve(self, name, x):
        padded, kernel = np.pad(x, ((1, 1), (0, 0))), self._weights[f"{name}.weight"]
        taps = sum(padded[tap : tap + len(x)] @ kernel[:, :, tap].T for tap in range(3))
        return _gelu(taps + self._weights[f"{name}.bias"])

    def _attend(self, name, x, source=None, causal=False, record=None):
        normed = self._norm(f"{name}_layer_norm", x)
        source = normed if source is None else source
        parts = [self._linear(f"{name}.{part}_proj", normed if part == "q" else source) for part in "qkv"]
        heads = []
        for q, k, v in zip(*(np.split(part, 2, axis=1) for part in parts), strict=True):
            scores = q @ k.T / math.sqrt(q.shape[1])
            weights = np.exp(scores - scores.max(axis=1, keepdims=True))
            weights = np.tril(weights) if causal else weights
            if record is not None:
                record.append(weights / weights.sum(axis=1, keepdims=True))
            heads.append(weights @ v / weights.sum(axis=1, keepdims=True))
        return x + self._linear(f"{name}.out_proj", np.hstack(heads))

    def _mlp(self, layer, x):
        inner = _gelu(self._linear(f"{layer}.fc1", self._norm(f"{layer}.final_layer_norm", x)))
        return x + self._linear(f"{layer}.fc2", inner)

    def _linear(self, name, x):
        return x @ self._weights[f"{name}.weight"].T + self._weights.get(f"{name}.bias", 0)

    def _norm(self, name, x):
        unit = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
        return unit * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]


def _gelu(x):
    return x * (1 + np.vectorize(math.erf, otypes=[np.float32])(x / math.sqrt(2))) / 2


@cache
def random_features(seed):
    """[80, 3000], with a level for each band, so that two clips still differ after attention has averaged them."""
    random = np.random.default_rng(seed)
    return (random.standard_normal((80, 1)) + 0.5 * random.standard_normal((80, 3000))).astype(np.float32)


def start(model, seeds=(0,), prompts=None, **search):
    params = og.GeneratorParams(model)
    params.set_search_options(max_length=LENGTH, **search)
    generator = og.Generator(model, params)
    features = np.stack([random_features(seed) for seed in seeds])
    generator.set_inputs({"audio_features": features, "input_ids": prompts or [PROMPT] * len(seeds)})
    return generator


def logged_inputs(action):
    lines = []
    og.set_log_callback(lines.append)
    og.set_log_options(enabled=True, model_input_values=True, ansi_tags=False)
    try:
        action()
    finally:
        og.set_log_options(enabled=False, model_input_values=False, ansi_tags=True)
        og.set_log_callback(None)
    return "".join(lines)


def decode_window(transcriber, samples, language=None, **decoding):
    """What Whisper writes for one window, and the language that it took."""
    engine = engine_of(transcriber)
    with WindowDecoder(engine, Decoding(engine.tokens.codes(language), **decoding)) as decoder:
        return decoder.finish(decoder.begin(samples)), decoder.language


def make_detector(folder):
    """A graph with the inputs, outputs and frames of pyannote's, to which any sound above 0.1 is speech."""
    graph = """
        <ir_version: 10, opset_import: ["" : 17]>
        loudness (float[1, 1, samples] input_values) => (float[1, frames, 2] logits) {
            level = Abs(input_values)
            peak = MaxPool<kernel_shape = [991], strides = [270]>(level)
            column = Transpose<perm = [0, 2, 1]>(peak)
            weights = Constant<value = float[1, 2] {0, 100}>()
            bias = Constant<value = float[2] {10, 0}>()
            product = MatMul(column, weights)
            scores = Add(product, bias)
            logits = LogSoftmax(scores)
        }
    """
    onnx.save(onnx.parser.parse_model(graph), folder / "model.onnx")
    return folder


def tone(hertz, seconds, rate=RATE):
    return (0.4 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def write_audio(path, samples, rate=RATE, codec="pcm_s16le", layout="mono"):
    """`samples` is [length] or [length, channels]."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, layout=layout)
        if codec == "wmav2":  # It has no default.
            stream.codec_context.bit_rate = 128_000
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples).reshape(1, -1), format="flt", layout=layout)
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path
