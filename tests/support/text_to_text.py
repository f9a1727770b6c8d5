"""Tiny random checkpoints of T5, BART and Marian, and what transformers is asked of them for the fixtures."""

import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from support.checkpoints import RandomTensors

FIXTURES = Path(__file__).parents[1] / "fixtures" / "text_to_text"
PIECES = ["<pad>", "<s>", "</s>", "<unk>", "▁", "▁yes", "▁no", ".", *string.ascii_lowercase]
PAD, BOS, EOS = range(3)
WIDTH, EXPORT_WIDTH = 32, 8  # The narrowest that is quantised, and one that keeps the exported graphs small.

_T5 = {"model_type": "t5", "architectures": ["T5ForConditionalGeneration"], "n_positions": 320}
_T5 |= {"d_kv": 16, "num_heads": 4, "num_layers": 3, "num_decoder_layers": 2, "decoder_start_token_id": PAD}
_BART = {"model_type": "bart", "architectures": ["BartForConditionalGeneration"], "max_position_embeddings": 48}
_BART |= {"encoder_layers": 1, "decoder_layers": 2, "encoder_attention_heads": 4, "decoder_attention_heads": 2}
CONFIGS = {
    "t5": _T5,
    "flan": _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_heads": 2, "d_kv": 4},
    "bart": _BART | {"decoder_start_token_id": EOS},
    "marian": _BART
    | {"model_type": "marian", "architectures": ["MarianMTModel"], "decoder_start_token_id": PAD}
    | {"activation_function": "swish", "scale_embedding": True},
}
EXPORTED = ("flan", "bart", "marian")
# As the published checkpoints have them, but shorter.
GENERATION = {
    "bart": {"forced_bos_token_id": BOS, "forced_eos_token_id": EOS, "num_beams": 3, "early_stopping": True}
    | {"length_penalty": 2.0, "no_repeat_ngram_size": 2, "min_length": 6, "max_length": 14},
    "marian": {"forced_eos_token_id": EOS, "num_beams": 4, "renormalize_logits": True}
    | {"bad_words_ids": [[PAD], [7, 7], [23, 23], [1, 1]], "max_length": 12},
}
SEARCHES = {
    "greedy": {"num_beams": 1, "max_new_tokens": 18},
    "no repeats": {"num_beams": 1, "max_new_tokens": 18, "no_repeat_ngram_size": 1},
    "beams": {"num_beams": 4, "max_new_tokens": 18, "no_repeat_ngram_size": 2},
    "one token": {"max_new_tokens": 1},
    "max_length": {"max_length": 8},
}


def random_text(count, seed=0):
    """Ordinary tokens, and then the end."""
    return [*np.random.default_rng(seed).integers(4, len(PIECES), count - 1).tolist(), EOS]


SOURCES = [random_text(count, seed) for seed, count in enumerate((7, 1, 40, 19, 12))]


def searches_of(name):
    """A checkpoint with no length limit of its own would get transformers' 20 tokens."""
    return SEARCHES | ({"defaults": {}} if name in GENERATION else {})


def longest_pair(name):
    """A source and a reply that fill the model's positions, which for T5 is past one span of attention."""
    config = CONFIGS[name]
    count = config.get("n_positions") or config["max_position_embeddings"]
    return random_text(count, 8), [config["decoder_start_token_id"], *random_text(count - 1, 9)]


def make_text_to_text(folder, name, width=WIDTH, **overrides):
    """Write a checkpoint whose tokenizer is of T5's kind, and return its folder."""
    folder.mkdir(parents=True, exist_ok=True)
    ids = {"pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": CONFIGS[name]["decoder_start_token_id"]}
    config = CONFIGS[name] | ids | {"is_encoder_decoder": True, "vocab_size": len(PIECES), "d_model": width}
    is_t5, random = config["model_type"] == "t5", RandomTensors(1)
    config |= {"d_ff": 2 * width} if is_t5 else {"encoder_ffn_dim": 2 * width, "decoder_ffn_dim": width}
    if not is_t5 and width == EXPORT_WIDTH:  # Optimum takes the decoder's number of heads from the encoder.
        config["encoder_attention_heads"] = config["decoder_attention_heads"]
    (_t5_tensors if is_t5 else _bart_tensors)(random, config)
    (folder / "config.json").write_text(json.dumps(config | overrides))
    (folder / "generation_config.json").write_text(json.dumps(ids | GENERATION.get(name, {})))
    save_file(random.tensors, folder / "model.safetensors", {"format": "pt"})
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in PIECES], PIECES.index("<unk>")))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", EOS)])
    tokenizer.add_special_tokens(PIECES[:4])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def _t5_tensors(random, config):
    width, inner, is_gated = config["d_model"], config["num_heads"] * config["d_kv"], "feed_forward_proj" in config
    random.add("shared.weight", (len(PIECES), width), 0.7 if is_gated else 0.3)
    if is_gated:
        random.linear("lm_head", len(PIECES), width)
    for stack, layers, attentions in (("encoder", 3, ["Self"]), ("decoder", 2, ["Self", "EncDec"])):
        random.norm(f"{stack}.final_layer_norm", width)
        random.add(
            f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight", (32, config["num_heads"]), 2
        )
        for block in (f"{stack}.block.{index}.layer" for index in range(layers)):
            for index, kind in enumerate(attentions):
                random.norm(f"{block}.{index}.layer_norm", width)
                random.add(
                    f"{block}.{index}.{kind}Attention.q.weight", (inner, width), (width * config["d_kv"]) ** -0.5 * 2
                )
                for part, shape in (("k", (inner, width)), ("v", (inner, width)), ("o", (width, inner))):
                    random.linear(f"{block}.{index}.{kind}Attention.{part}", *shape)
            last = f"{block}.{len(attentions)}"
            random.norm(f"{last}.layer_norm", width)
            for part in ("wi_0", "wi_1") if is_gated else ("wi",):
                random.linear(f"{last}.DenseReluDense.{part}", config["d_ff"], width)
            random.linear(f"{last}.DenseReluDense.wo", width, config["d_ff"])


def _bart_tensors(random, config):
    width = config["d_model"]
    random.add("model.shared.weight", (len(PIECES), width), 1.5 * width**-0.5)
    random.add("final_logits_bias", (1, len(PIECES)), 0.3)
    random.tensors["final_logits_bias"][0, EOS] += 1  # So that some replies end by themselves.
    for stack, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        if config["model_type"] == "bart":
            random.add(f"model.{stack}.embed_positions.weight", (config["max_position_embeddings"] + 2, width), 0.3)
            random.norm(f"model.{stack}.layernorm_embedding", width, bias=True)
        for layer in (f"model.{stack}.layers.{index}" for index in range(config[f"{stack}_layers"])):
            for attention in attentions:
                random.norm(f"{layer}.{attention}_layer_norm", width, bias=True)
                for part in ("q", "k", "v", "out"):
                    random.linear(f"{layer}.{attention}.{part}_proj", width, width, bias=True)
            random.norm(f"{layer}.final_layer_norm", width, bias=True)
            random.linear(f"{layer}.fc1", config[f"{stack}_ffn_dim"], width, bias=True)
            random.linear(f"{layer}.fc2", width, config[f"{stack}_ffn_dim"], bias=True)


def ask_transformers(checkpoint, name):
    """Its sequences for each of `searches_of(name)` and SOURCES, and its logits after `longest_pair(name)`."""
    import torch
    from transformers import AutoModelForSeq2SeqLM

    model = AutoModelForSeq2SeqLM.from_pretrained(checkpoint).eval().requires_grad_(False)
    source, reply = (torch.tensor([tokens]) for tokens in longest_pair(name))
    answers = {"logits": model(source, decoder_input_ids=reply).logits[0, -1].tolist()}
    for label, options in searches_of(name).items():
        answers[label] = [model.generate(torch.tensor([source]), **options)[0].tolist() for source in SOURCES]
    return answers


def without_end(sequence):
    """transformers' sequence as ours has it, since a final EOS is not kept."""
    return sequence[:-1] if sequence[-1] == EOS else sequence
