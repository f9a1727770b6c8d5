"""Checkpoints, converted folders and onnx-community's layout, whole and damaged."""

import json
import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ortgen as og
from ortgen.convert import convert
from support.hub import serve_hub
from support.spellings import TOKENS, load_export, transformers_logits
from support.vision import encoded, picture, user

CHAT = [user(encoded(picture()), "Why?")]


def logits(spec, **options):
    return og.Pipeline(spec, **options).complete(CHAT, max_new_tokens=1, return_logits=True).logits


def edit(path, change):
    change(values := json.loads(path.read_text(encoding="utf-8")))
    path.write_text(json.dumps(values))


@pytest.fixture
def checkpoint(vision_folders, tmp_path):
    return shutil.copytree(vision_folders["gemma3"].parent / "checkpoint", tmp_path / "checkpoint")


@pytest.fixture
def community(vision_folders, tmp_path):
    """The tiny SmolVLM as onnx-community lays it out. Its tower takes a batch of tiles, and a mask."""
    source, folder = vision_folders["idefics3"], tmp_path / "served/owner/community"
    shutil.copytree(source.parent / "checkpoint", folder, ignore=shutil.ignore_patterns("*.safetensors"))
    (folder / "onnx").mkdir()
    decoder, tower, embedding = (onnx.load(source / f"{name}.onnx") for name in ("model", "vision", "embedding"))
    for node in tower.graph.node:
        node.input[:] = ["tiles" if name == "pixel_values" else name for name in node.input]
    stem = onnx.parser.parse_graph(
        """stem (float[B, N, 3, 52, 52] pixel_values, bool[B, N, 52, 52] pixel_attention_mask) => (float[] tiles) {
        seen = Cast<to = 1>(pixel_attention_mask)  all = ReduceMin<keepdims = 0>(seen)  kept = Mul(pixel_values, all)
        shape = Constant<value_ints = [-1, 3, 52, 52]>()  tiles = Reshape(kept, shape) }"""
    )
    nodes, graph = [*stem.node, *tower.graph.node], tower.graph
    graph.CopyFrom(helper.make_graph(nodes, "tower", stem.input, graph.output, graph.initializer))
    table = embedding.graph.initializer[0]
    declared = [helper.make_tensor_value_info("inputs_embeds", TensorProto.FLOAT, ["B", "S", 64])]
    look_up = [helper.make_node("Gather", [table.name, "input_ids"], ["inputs_embeds"])]
    embedding.graph.CopyFrom(helper.make_graph(look_up, "embedding", embedding.graph.input[:1], declared, [table]))
    for name, model in {"decoder_model_merged": decoder, "vision_encoder": tower, "embed_tokens": embedding}.items():
        onnx.save(model, folder / "onnx" / f"{name}.onnx")
    return folder


def test_onnx_communitys_layout_gives_what_the_checkpoint_does(community, vision_folders):
    assert np.array_equal(logits(community), logits(vision_folders["idefics3"]))
    (community / "onnx/decoder_model_merged.onnx").rename(community / "onnx/decoder_model_merged_q4.onnx")
    assert np.array_equal(logits(community, precision="q4"), logits(vision_folders["idefics3"]))
    (community / "onnx/vision_encoder.onnx").unlink()
    with pytest.raises(og.ModelError, match=r"no vision_encoder\.onnx beside it"):
        og.Model(community)


def test_each_layout_comes_whole_from_the_hub(community, vision_folders, tmp_path, monkeypatch):
    source = vision_folders["idefics3"]
    shutil.copytree(source, community.with_name("built"))
    shutil.copytree(source.parent / "checkpoint", community.with_name("checkpoint"))
    with serve_hub(tmp_path, monkeypatch):
        for name in ("community", "built", "checkpoint"):
            assert np.array_equal(
                logits(f"owner/{name}", precision="fp32" if name == "checkpoint" else None), logits(source)
            )


def test_the_settings_may_be_nested_as_transformers_5_saves_them(checkpoint, vision_folders):
    images = json.loads((checkpoint / "preprocessor_config.json").read_text(encoding="utf-8"))
    (checkpoint / "preprocessor_config.json").unlink()
    edit(checkpoint / "processor_config.json", lambda values: values.update(image_processor=images))
    assert np.array_equal(logits(checkpoint, precision="fp32"), logits(vision_folders["gemma3"]))


def test_a_checkpoint_whose_images_cannot_be_followed_still_converts_for_text(checkpoint, vision_folders):
    edit(checkpoint / "preprocessor_config.json", lambda values: values.update(do_pan_and_scan=True))
    pipeline = og.Pipeline(checkpoint, precision="fp32")
    with pytest.warns(UserWarning, match="only the text model.*do_pan_and_scan"):
        text = pipeline.complete("Hello", max_new_tokens=4)
    assert text.tokens == og.Pipeline(vision_folders["gemma3"]).complete("Hello", max_new_tokens=4).tokens
    with pytest.raises(og.ArgumentError, match="takes no images"):
        pipeline.complete(CHAT)


def test_a_conversion_may_leave_the_tower_out(checkpoint, vision_folders, tmp_path):
    convert(checkpoint, tmp_path / "text", precision="fp32", progress=False, text_only=True)
    assert [path.name for path in (tmp_path / "text").glob("*.onnx")] == ["model.onnx"]
    whole, text = (
        og.position_logits(og.Model(path), [5, 6, 7]) for path in (vision_folders["gemma3"], tmp_path / "text")
    )
    assert np.array_equal(whole, text)


def test_the_processors_template_wins_over_the_tokenizers(checkpoint, vision_folders):
    settings = json.loads((checkpoint / "tokenizer_config.json").read_text(encoding="utf-8"))
    (checkpoint / "chat_template.json").write_text(json.dumps({"chat_template": settings["chat_template"]}))
    edit(checkpoint / "tokenizer_config.json", lambda values: values.update(chat_template="{{ messages[0].content }}"))
    assert np.array_equal(logits(checkpoint, precision="fp32"), logits(vision_folders["gemma3"]))


def test_a_traced_decoder_that_takes_embeddings_is_tuned_whole(community):
    """Optimum's export of a Llama, with its look-up moved to the embedding graph."""
    decoder = load_export("optimum_llama")
    look_up = next(node for node in decoder.graph.node if node.op_type == "Gather" and node.input[1] == "input_ids")
    table = next(tensor for tensor in decoder.graph.initializer if tensor.name == look_up.input[0])
    ids, embeds = decoder.graph.input[0], helper.make_tensor_value_info("inputs_embeds", 1, ["B", "S", table.dims[1]])
    graph = helper.make_graph(
        [helper.make_node("Gather", look_up.input, [embeds.name])], "embed", [ids], [embeds], [table]
    )
    onnx.save(
        helper.make_model(graph, ir_version=10, opset_imports=decoder.opset_import),
        community / "onnx/embed_tokens.onnx",
    )
    look_up.CopyFrom(helper.make_node("Identity", [embeds.name], look_up.output))
    for node in decoder.graph.node:  # What is left reads only the shape.
        node.input[:] = [embeds.name if name == "input_ids" else name for name in node.input]
    ids.CopyFrom(embeds)
    onnx.save(decoder, community / "onnx/decoder_model_merged.onnx")
    model = og.Model(community)
    assert model.info.reason.startswith("every layer")
    np.testing.assert_allclose(og.position_logits(model, TOKENS)[-2:], transformers_logits("optimum_llama"), atol=1e-3)


def test_a_tied_embedding_is_stored_once(vision_folders):
    assert [path.name for path in vision_folders["gemma3"].glob("embedding*")] == ["embedding.onnx"]


def test_graphs_may_be_given_as_bytes(vision_folders, community):
    config = og.Config(community)
    for path in (community / "onnx").iterdir():
        config.add_model_data(f"onnx/{path.name}", path.read_bytes())
        path.write_bytes(b"")
    models = og.Model(config), og.Model(vision_folders["idefics3"])
    generators = [og.Generator(model, og.GeneratorParams(model)) for model in models]
    for model, generator in zip(models, generators, strict=True):
        generator.set_inputs(
            model.create_multimodal_processor()("<image>", images=og.Images.open_bytes(encoded(picture())))
        )
    assert np.array_equal(*(generator.get_logits() for generator in generators))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("genai_config.json", lambda v: v["model"].pop("embedding"), "no model.embedding"),
        ("genai_config.json", lambda v: v["model"].update(type="phi4mm"), "multimodal model of a type other than"),
        (
            "genai_config.json",
            lambda v: v["model"]["vision"].update(filename="../x.onnx"),
            "outside the model's folder",
        ),
        (
            "genai_config.json",
            lambda v: v["model"]["vision"].update(filename="absent.onnx"),
            "cannot read .*absent.onnx",
        ),
        ("genai_config.json", lambda v: v["model"]["vision"].update(config_filename=3), "must be a file name"),
        ("genai_config.json", lambda v: v["model"]["vision"].update(filename="embedding.onnx"), "extra input"),
        (
            "genai_config.json",
            lambda v: v["model"]["embedding"].update(filename="vision.onnx"),
            r"cannot load .*vision\.onnx",
        ),
        ("preprocessor_config.json", lambda v: v.update(image_std=[1, 0, 1]), "image_std must be three numbers"),
        ("preprocessor_config.json", lambda v: v.update(image_seq_length=9), "makes 9 tokens"),
        ("preprocessor_config.json", lambda v: v.update(size={"height": 10**6}), "height must be at most"),
        ("preprocessor_config.json", lambda v: v.update(size={"height": 8, "width": 8}), r"cannot run .*vision\.onnx"),
        (
            "preprocessor_config.json",
            lambda v: (v.pop("image_processor_type"), v["processor"]["transforms"].reverse()),
            "the transforms must be among",
        ),
    ],
)
def test_a_folder_that_disagrees_with_itself_names_the_cause(vision_folders, tmp_path, name, change, message):
    folder = shutil.copytree(vision_folders["gemma3"], tmp_path / "model")
    edit(folder / name, change)
    with pytest.raises(RuntimeError, match=message):
        logits(folder)
