"""Multimodal folders in onnxruntime-genai and here: ours, and ones made around its builder's decoders."""

import json

import numpy as np
import onnx
import onnxruntime_genai
import pytest
from onnx import numpy_helper

import ortgen
from support.builder import run_builder
from support.checkpoints import LONGROPE, make_checkpoint
from support.families import CONFIGS
from support.transformers_models import make_model
from support.vision import IDS, MARKERS, QWEN_IDS, WIDTH, encoded, make_vision_model, picture, write_processor

PICTURES = [encoded(picture(98, 61)), encoded(picture(62, 99, seed=1))]
BUILT = ("phi3v", "qwen2_5_vl")


def transforms(**steps):
    listed = [{"operation": {"name": kind, "type": kind, "attrs": attrs}} for kind, attrs in steps.items()]
    return {"processor": {"name": "images", "transforms": listed}}


PATCHES = {"patch_size": 14, "merge_size": 2}
PROCESSORS = {
    "phi3v": transforms(
        DecodeImage={"color_space": "BGR"}, ConvertRGB={}, Phi3ImageTransform={"num_crops": 16, "num_img_tokens": 144}
    ),
    "qwen2_5_vl": transforms(
        DecodeImage={"color_space": "RGB"},
        ConvertRGB={},
        Resize={"width": 540, "height": 360, "smart_resize": 1, "min_pixels": 3136, "max_pixels": 12845056, **PATCHES},
        Rescale={"rescale_factor": 1 / 255},
        Normalize={"mean": [0.48, 0.45, 0.4], "std": [0.26, 0.25, 0.27], "qwen2_5_vl": 1},
        PatchImage={"temporal_patch_size": 2, **PATCHES},
    ),
}


def save_graph(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in weights.items())
    onnx.save(model, path)


def add_other_graphs(folder, family, vocab_size, width):
    """The builder makes only the decoder. These towers are one product, of as many pixels as there are tokens for."""
    random = np.random.default_rng(0)
    is_image = "Less(input_ids, zero)" if family == "phi3v" else "Equal(input_ids, placeholder)"
    embedding = f"""embedding (int64[B, S] input_ids, float[N, {width}] image_features)
        => (float[B, S, {width}] inputs_embeds) {{
        zero = Constant<value_int = 0>()  placeholder = Constant<value_int = {IDS["pad"]}>()  is_image = {is_image}
        ids = Max(input_ids, zero)  rows = Gather(table, ids)  found = NonZero(is_image)  places = Transpose(found)
        inputs_embeds = ScatterND(rows, places, image_features) }}"""
    save_graph(folder / "embedding.onnx", embedding, table=random.standard_normal((vocab_size, width), np.float32))
    if family == "phi3v":  # For one image at a time.
        columns, inputs = 336, {"pixel_values": "pixel_values", "image_sizes": "image_sizes"}
        tower = f"""tower (float[N, 17, 3, 336, 336] pixel_values, int64[N, 2] image_sizes)
            => (float[T, {width}] image_features) {{
            one = Constant<value_ints = [1]>()  zero = Constant<value_ints = [0]>()  side = Constant<value_int = 336>()
            tiles = Div(image_sizes, side)  down = Gather<axis = 1>(tiles, zero)  area = ReduceProd(tiles, one)
            per_tile = Constant<value_int = 144>()  per_line = Constant<value_int = 12>()
            a = Mul(area, per_tile)  b = Mul(down, per_line)  c = Add(a, b)  rest = Constant<value_int = 157>()
            d = Add(c, rest)  count = Reshape(d, one)  shape = Constant<value_ints = [-1, 4, 336]>()
            lines = Reshape(pixel_values, shape)  means = ReduceMean<keepdims = 0>(lines, one)
            kept = Slice(means, zero, count)  image_features = MatMul(kept, matrix) }}"""
    else:
        columns, inputs = 4 * 1176, {"pixel_values": "pixel_values", "image_grid_thw": "image_grid_thw"}
        tower = f"""tower (float[P, 1176] pixel_values, int64[1, 3] image_grid_thw)
            => (float[T, {width}] image_features) {{
            shape = Constant<value_ints = [-1, {columns}]>()  cells = Reshape(pixel_values, shape)
            image_features = MatMul(cells, matrix) }}"""
    matrix = random.standard_normal((columns, width), np.float32) / np.float32(columns**0.5)
    save_graph(folder / "vision.onnx", tower, matrix=matrix)
    config = json.loads((folder / "genai_config.json").read_text())
    embeds, features = ({name: name} for name in ("inputs_embeds", "image_features"))
    config["model"] |= {
        "type": family,
        "embedding": {
            "filename": "embedding.onnx",
            "inputs": {"input_ids": "input_ids", **features},
            "outputs": embeds,
        },
        "vision": {"filename": "vision.onnx", "inputs": inputs, "outputs": features},
    } | ({} if family == "phi3v" else {key: value for key, value in QWEN_IDS.items() if "end" not in key})
    (folder / "genai_config.json").write_text(json.dumps(config))
    (folder / "processor_config.json").write_text(json.dumps(PROCESSORS[family]))
    (folder / "preprocessor_config.json").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root, vocab_size = tmp_path_factory.mktemp("multimodal"), max(IDS.values()) + 1
    long = LONGROPE | {"max_position_embeddings": 4096, "architectures": ["Phi3ForCausalLM"]}
    make_checkpoint(root / "phi3v.in", "phi3", vocab_size=vocab_size, **long)
    make_model(root / "qwen2_5_vl.in", CONFIGS["qwen2_5_vl"] | QWEN_IDS | {"vocab_size": vocab_size})
    write_processor(root / "qwen2_5_vl.in", "qwen3_vl")
    run_builder(root, [(root / f"{name}.in", root / name, "fp32", "cpu", ["exclude_embeds=true"]) for name in BUILT])
    for name, width in zip(BUILT, (WIDTH, 96), strict=True):
        add_other_graphs(root / name, name, vocab_size, width)
    return {name: root / name for name in BUILT} | {"qwen3_vl": make_vision_model(root / "ours", "qwen3_vl")}


def inputs_of(og, model, family):
    """The toy Phi-3 tower takes one image."""
    markers = ["<|image_1|>\n"] if family == "phi3v" else [MARKERS["qwen3_vl"]] * 2
    prompt = f"Hello {' the '.join(markers)}Why is the sky blue?"
    return model.create_multimodal_processor()(prompt, images=og.Images.open_bytes(*PICTURES[: len(markers)]))


def logits_of(og, model, inputs, steps=4):
    generator = og.Generator(model, og.GeneratorParams(model))
    generator.set_inputs(inputs)
    rows = [generator.get_logits().ravel().copy()]
    for token in range(20, 20 + steps):
        generator.append_tokens([token])
        rows.append(generator.get_logits().ravel().copy())
    return np.array(rows)


def assert_same_tensors(ours, theirs):
    """Its resampling rounds in a way of its own, by a level or two of 255."""
    assert sorted(ours.keys()) == sorted(theirs.keys())
    for name in ours:
        own, other = ours[name].as_numpy(), theirs[name].as_numpy()
        assert (name, own.shape, own.dtype) == (name, other.shape, other.dtype)
        np.testing.assert_allclose(own, other, atol=0.04, err_msg=name)


@pytest.mark.parametrize("family", [*BUILT, "qwen3_vl"])
def test_the_processor_and_the_logits_are_onnxruntime_genais(folders, family):
    peer = onnxruntime_genai.Model(str(folders[family]))
    theirs = inputs_of(onnxruntime_genai, peer, family)
    expected = logits_of(onnxruntime_genai, peer, theirs)
    for tuned in (True, False):
        model = ortgen.Model(folders[family], tuned=tuned)
        assert model.info.reason.startswith("every layer") == tuned
        assert_same_tensors(inputs_of(ortgen, model, family), theirs)
        given = {name: theirs[name].as_numpy() for name in theirs.keys()}  # noqa: SIM118 (It cannot be iterated.)
        np.testing.assert_allclose(logits_of(ortgen, model, given), expected, atol=2e-3)


def test_onnxruntime_genais_padded_patches_are_taken(folders):
    prompt, files = MARKERS["qwen3_vl"] * 2, (PICTURES[0], encoded(picture(45, 130)))
    peer, model = (og.Model(str(folders["qwen2_5_vl"])) for og in (onnxruntime_genai, ortgen))
    theirs = peer.create_multimodal_processor()(prompt, images=onnxruntime_genai.Images.open_bytes(*files))
    given = {name: theirs[name].as_numpy() for name in theirs.keys()}  # noqa: SIM118
    assert len(given["pixel_values"]) > given["image_grid_thw"].prod(axis=1).sum()
    np.testing.assert_allclose(logits_of(ortgen, model, given), logits_of(onnxruntime_genai, peer, theirs), atol=2e-3)


def test_a_gemma_3_folder_has_onnxruntime_genais_tensors(tmp_path):
    """Its logits differ on purpose: there an image's tokens do not see each other. It also always counts 256."""
    folder = make_vision_model(tmp_path, "gemma3")
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "preprocessor_config.json").write_text(json.dumps({"processor": settings["processor"]}))
    prompt = "Hello <start_of_image> and <start_of_image>Why?"
    ours, theirs = (
        og.Model(str(folder)).create_multimodal_processor()(prompt, images=og.Images.open_bytes(*PICTURES))
        for og in (ortgen, onnxruntime_genai)
    )
    assert_same_tensors(ours, theirs)


@pytest.mark.parametrize("size", [(98, 70), (1280, 720), (10, 300), (3, 3), (700, 336)])
@pytest.mark.parametrize("family", BUILT)
def test_images_of_any_shape_are_prepared_as_in_onnxruntime_genai(folders, family, size):
    prompt, data = "<|image_1|>Hi" if family == "phi3v" else MARKERS["qwen3_vl"], encoded(picture(*size))
    ours, theirs = (
        og.Model(str(folders[family])).create_multimodal_processor()(prompt, images=og.Images.open_bytes(data))
        for og in (ortgen, onnxruntime_genai)
    )
    assert_same_tensors(ours, theirs)


def test_a_pipeline_places_images_for_a_template_that_does_not(folders):
    """Phi-3.5-vision's takes only text."""
    parts = [{"type": "image", "image": PICTURES[0]}, {"type": "text", "text": "Why? <|image_1|>"}]
    reply = ortgen.Pipeline(folders["phi3v"]).complete([{"role": "user", "content": parts}], max_new_tokens=1)
    tokenizer = ortgen.Tokenizer(ortgen.Model(folders["phi3v"]))
    assert tokenizer.decode(reply.tokens[: reply.tokens_in]) == "user\n\nWhy? <|image_1|>\nassistant\n"
    assert reply.tokens_in > 1000
