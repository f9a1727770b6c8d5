"""Tiny random vision-language checkpoints, made without PyTorch, and pictures to show them."""

import base64
import io
import json

import numpy as np
import PIL.Image
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from ortgen.convert import convert
from support.checkpoints import VOCAB_SIZE, RandomTensors, make_checkpoint

FAMILIES = ("idefics3", "gemma3", "qwen3_vl")
WIDTH, TOWER_WIDTH, TOWER_MLP = 64, 48, 72  # The last ends inside a quantisation block, as SigLIP's does.
_TOKENS = {
    "image": "<image>",
    "around": "<fake_token_around_image>",
    "utterance": "<end_of_utterance>",
    "global": "<global-img>",
    "boi": "<start_of_image>",
    "soft": "<image_soft_token>",
    "eoi": "<end_of_image>",
    "start": "<|vision_start|>",
    "pad": "<|image_pad|>",
    "end": "<|vision_end|>",
    "video": "<|video_pad|>",
}
IDS = {role: VOCAB_SIZE + index for index, role in enumerate(_TOKENS)}
QWEN_MARKER = "<|vision_start|><|image_pad|><|vision_end|>"
MARKERS = {"idefics3": "<image>", "gemma3": "<start_of_image>", "qwen3_vl": QWEN_MARKER, "qwen3_5": QWEN_MARKER}
_TEXT = {"vocab_size": VOCAB_SIZE + 16, "max_position_embeddings": 2048}
_SIGLIP = {"hidden_size": TOWER_WIDTH, "intermediate_size": TOWER_MLP, "num_hidden_layers": 2, "num_attention_heads": 2}
QWEN_TOWER = {"depth": 3, "hidden_size": TOWER_WIDTH, "intermediate_size": TOWER_MLP, "num_heads": 2}
QWEN_TOWER |= {"patch_size": 4, "num_position_embeddings": 25, "out_hidden_size": WIDTH}
QWEN_IDS = {"image_token_id": IDS["pad"], "video_token_id": IDS["video"]}
QWEN_IDS |= {"vision_start_token_id": IDS["start"], "vision_end_token_id": IDS["end"]}
_MROPE = {"rope_type": "default", "mrope_section": [6, 5, 5], "mrope_interleaved": True}
_QWEN_IMAGES = {"image_processor_type": "Qwen2VLImageProcessor", "patch_size": 4, "merge_size": 2}
_QWEN_IMAGES |= {"size": {"shortest_edge": 256, "longest_edge": 6400}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
# For each family: the image processor's settings, and the processor's.
_PROCESSORS = {
    "idefics3": (
        {"image_processor_type": "Idefics3ImageProcessor", "image_mean": [0.4, 0.5, 0.6]}
        | {"size": {"longest_edge": 104}, "max_image_size": {"longest_edge": 52}},
        {"processor_class": "Idefics3Processor", "image_seq_len": 4},
    ),
    "gemma3": (
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 48, "width": 48}},
        {"processor_class": "Gemma3Processor", "image_seq_length": 36},
    ),
    "qwen3_vl": (_QWEN_IMAGES, {"processor_class": "Qwen3VLProcessor"}),
    "qwen3_5": (_QWEN_IMAGES, {"processor_class": "Qwen3VLProcessor"}),
}
# Each family's text model, that model's overrides, and the wrapper's config.
_CONFIGS = {
    "idefics3": (
        "llama",
        {},
        {"image_token_id": IDS["image"], "scale_factor": 13}
        | {"vision_config": _SIGLIP | {"image_size": 52, "patch_size": 2}},
    ),
    "gemma3": (
        "gemma3_text",
        {"sliding_window": 24},  # It is shorter than an image.
        {"image_token_index": IDS["soft"], "boi_token_index": IDS["boi"], "eoi_token_index": IDS["eoi"]}
        | {"mm_tokens_per_image": 36}
        | {"vision_config": _SIGLIP | {"image_size": 48, "patch_size": 4, "vision_use_head": False}},
    ),
    "qwen3_vl": (
        "qwen3",
        {"rope_scaling": _MROPE, "rope_theta": 100.0, "num_hidden_layers": 3},
        QWEN_IDS | {"vision_config": QWEN_TOWER | {"deepstack_visual_indexes": [0, 1]}},
    ),
}


def make_vision_checkpoint(folder, family):
    """Writes a checkpoint with its processor's files, under the tensor names that published ones have."""
    text_type, overrides, wrapper = _CONFIGS[family]
    make_checkpoint(folder, text_type, **_TEXT, **overrides)
    text = json.loads((folder / "config.json").read_text())
    text["model_type"] = "qwen3_vl_text" if family == "qwen3_vl" else text_type
    config = {"model_type": family, "text_config": text, "tie_word_embeddings": text["tie_word_embeddings"], **wrapper}
    (folder / "config.json").write_text(json.dumps(config))
    prefix = {"idefics3": "model.text_model.", "gemma3": "language_model.model."}.get(family, "model.language_model.")
    tensors = load_file(folder / "model.safetensors")
    random = RandomTensors(1)
    (_qwen_tower if family == "qwen3_vl" else _siglip_tower)(random, config)
    renamed = {name.replace("model.", prefix, 1): tensor for name, tensor in tensors.items()}
    save_file(renamed | random.tensors, folder / "model.safetensors", metadata={"format": "pt"})
    write_processor(folder, family)
    return folder


def make_vision_model(root, family, precision="fp32"):
    """The converted folder."""
    convert(make_vision_checkpoint(root / "checkpoint", family), root / "model", precision=precision, progress=False)
    return root / "model"


def write_processor(folder, family):
    """Adds the image tokens to a folder's tokenizer, a template that places images, and the processor's files."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(list(_TOKENS.values()))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = json.loads((folder / "tokenizer_config.json").read_text(encoding="utf-8"))
    # SmolVLM's first template reads only lists of parts.
    plain = "{% if m.content is string %}{{ m.content }}{% endif %}" * (family != "idefics3")
    settings["chat_template"] = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n" + plain + "{% for part in m.content %}"
        "{% if part.type == 'image' %}" + MARKERS[family] + "{% elif part.type == 'text' %}{{ part.text }}{% endif %}"
        "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    if family == "gemma3":
        roles = {"boi_token": "boi", "eoi_token": "eoi", "image_token": "soft"}
        settings["extra_special_tokens"] = {key: _TOKENS[role] for key, role in roles.items()}
    images, processor = _PROCESSORS[family]
    files = {"tokenizer_config.json": settings, "preprocessor_config.json": images, "processor_config.json": processor}
    for name, values in files.items():
        (folder / name).write_text(json.dumps(values))


def picture(width=60, height=40, seed=0):
    """Soft blobs of colour, with noise."""
    random = np.random.default_rng(seed)
    blobs = PIL.Image.fromarray(random.integers(256, size=(5, 6, 3), dtype=np.uint8)).resize((width, height))
    return PIL.Image.fromarray((np.asarray(blobs) * 0.8 + random.uniform(0, 50, (height, width, 3))).astype(np.uint8))


def encoded(image, kind="PNG", **options):
    """A file's bytes."""
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def data_url(image):
    return f"data:image/png;base64,{base64.b64encode(encoded(image)).decode()}"


def user(*parts):
    """A message of texts and images."""
    content = [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image", "image": p} for p in parts]
    return {"role": "user", "content": content}


def _siglip_tower(random, config):
    vision, is_gemma = config["vision_config"], config["model_type"] == "gemma3"
    tower, patch = "vision_tower.vision_model" if is_gemma else "model.vision_model", vision["patch_size"]
    random.add(f"{tower}.embeddings.patch_embedding.weight", (TOWER_WIDTH, 3, patch, patch), 1 / patch)
    random.add(f"{tower}.embeddings.patch_embedding.bias", TOWER_WIDTH, 0.2)
    random.add(
        f"{tower}.embeddings.position_embedding.weight", ((vision["image_size"] // patch) ** 2, TOWER_WIDTH), 0.5
    )
    for index in range(vision["num_hidden_layers"]):
        layer = f"{tower}.encoder.layers.{index}"
        for name in ("q", "k", "v", "out"):
            random.linear(f"{layer}.self_attn.{name}_proj", TOWER_WIDTH, TOWER_WIDTH, bias=True)
        _block(random, f"{layer}.layer_norm", f"{layer}.mlp.fc")
    random.norm(f"{tower}.post_layernorm", TOWER_WIDTH, bias=True)
    if is_gemma:
        random.norm("multi_modal_projector.mm_soft_emb_norm", TOWER_WIDTH, mean=0)
        random.add("multi_modal_projector.mm_input_projection_weight", (TOWER_WIDTH, WIDTH), 0.3)
    else:
        random.linear("model.connector.modality_projection.proj", WIDTH, TOWER_WIDTH * config["scale_factor"] ** 2)


def _qwen_tower(random, config):
    vision, tower = config["vision_config"], "model.visual"
    random.add(f"{tower}.patch_embed.proj.weight", (TOWER_WIDTH, 3, 2, 4, 4), 0.2)
    random.add(f"{tower}.patch_embed.proj.bias", TOWER_WIDTH, 0.2)
    random.add(f"{tower}.pos_embed.weight", (vision["num_position_embeddings"], TOWER_WIDTH), 0.5)
    for index in range(vision["depth"]):
        block = f"{tower}.blocks.{index}"
        random.linear(f"{block}.attn.qkv", 3 * TOWER_WIDTH, TOWER_WIDTH, bias=True)
        random.linear(f"{block}.attn.proj", TOWER_WIDTH, TOWER_WIDTH, bias=True)
        _block(random, f"{block}.norm", f"{block}.mlp.linear_fc")
    for name in ("merger", "deepstack_merger_list.0", "deepstack_merger_list.1"):
        random.norm(f"{tower}.{name}.norm", TOWER_WIDTH if name == "merger" else 4 * TOWER_WIDTH, bias=True)
        random.linear(f"{tower}.{name}.linear_fc1", 4 * TOWER_WIDTH, 4 * TOWER_WIDTH, bias=True)
        random.linear(f"{tower}.{name}.linear_fc2", WIDTH, 4 * TOWER_WIDTH, bias=True)


def _block(random, norms, mlp):
    random.norm(f"{norms}1", TOWER_WIDTH, bias=True)
    random.norm(f"{norms}2", TOWER_WIDTH, bias=True)
    random.linear(f"{mlp}1", TOWER_MLP, TOWER_WIDTH, bias=True)
    random.linear(f"{mlp}2", TOWER_WIDTH, TOWER_MLP, bias=True)
