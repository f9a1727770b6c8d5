"""Adapters as PEFT saves them, against a checkpoint with the same changes merged in."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import ortgen as og
from ortgen import _core
from ortgen.api.handle import loaded_model
from ortgen.graph.graph_file import read_graph
from ortgen.graph.modules import find_modules
from ortgen.loading.locate import find_adapter
from ortgen.sources.folder import ModelFolder
from ortgen.tasks.batch.fingerprint import fingerprint
from ortgen.tasks.ray_data import Completer
from support.checkpoints import EOS_ID, WIDE, make_checkpoint
from support.generation import continuation, random_tokens, run, start
from support.hooks import new_sequence, raw_forward
from support.hub import serve_hub
from support.oracle import NumpyLlama
from support.peft import CONFIG, WEIGHTS, merged, write_peft
from support.raw import all_logits, feed
from support.spellings import write_checkpoint, write_export

TOKENS = random_tokens(40)
FP32 = {"precision": "fp32", "threads": 1}
UNBROKEN = {"max_new_tokens": 8, "min_length": 500}


@pytest.fixture(scope="module")
def folders(tiny_checkpoint, tmp_path_factory):
    root = tmp_path_factory.mktemp("peft")
    return {
        "a": write_peft(root / "a", tiny_checkpoint, 0),
        "b": write_peft(root / "b", tiny_checkpoint, 1, r".*(v|up)_proj|lm_head", rank=35),
    }


@pytest.fixture(scope="module")
def oracles(folders, tiny_checkpoint, tiny_oracle):
    return {None: tiny_oracle} | {name: NumpyLlama(merged(path, tiny_checkpoint)) for name, path in folders.items()}


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("name", "ab")
def test_an_adapter_is_a_model(folders, oracles, name, tuned):
    model = og.Model(folders[name], tuned=tuned, **FP32)
    assert ("every layer runs on" in model.info.reason, model.info.id) == (tuned, str(folders[name]))
    np.testing.assert_allclose(all_logits(model, TOKENS), oracles[name].logits(TOKENS), atol=2e-4)


@pytest.mark.parametrize("family", ["llama", "phi3", "qwen3", "gemma3_text"])
def test_awkward_sizes(tmp_path, family):
    sizes = {"hidden_size": 72, "num_attention_heads": 3, "num_key_value_heads": 1, "intermediate_size": 75}
    checkpoint = make_checkpoint(tmp_path / "base", family, head_dim=16, **sizes)
    adapter = write_peft(tmp_path / "adapter", checkpoint)
    expected = all_logits(og.Model(merged(adapter, checkpoint), tuned=False, **FP32), TOKENS)
    np.testing.assert_allclose(all_logits(og.Model(adapter, **FP32), TOKENS), expected, atol=2e-4)


@pytest.mark.parametrize("name", ["optimum_llama", "traced_llama_float16"])
def test_a_pytorch_export_as_the_base(tmp_path, name):
    checkpoint, export = write_checkpoint(tmp_path / "base", "llama"), write_export(tmp_path / "onnx", name)
    adapter = write_peft(tmp_path / "adapter", checkpoint, base_model_name_or_path=str(export))
    model = og.Model(adapter, threads=1)
    assert "every layer runs on" in model.info.reason
    expected = NumpyLlama(merged(adapter, checkpoint)).logits(TOKENS)
    np.testing.assert_allclose(all_logits(model, TOKENS), expected, atol=0.05 if "16" in name else 2e-4)


def test_a_product_may_be_shared_by_modules_at_any_column(tiny_fp32):
    model, random = og.Model(tiny_fp32, threads=2), np.random.default_rng(0)
    head = find_modules(read_graph(ModelFolder(tiny_fp32), "model.onnx").graph, 32)["lm_head"][0].product
    down, up = (random.standard_normal(shape, np.float32) for shape in [(3, head.inputs), (head.outputs, 3)])

    def logits(*edges):
        packed = _core.LowRankAdapter()
        for first, end in pairwise(edges):
            packed.add(head.name, first, down, up[first:end], False)
        return feed(
            model, (new_sequence(model, _core.Conditioning.of_adapter(loaded_model(model).core, packed)), TOKENS)
        )

    plain, whole = logits(), logits(0, head.outputs)
    assert np.array_equal(logits(0, 5, 21, 70, head.outputs), whole)
    assert np.array_equal(logits(21, 70), np.hstack([plain[:, :21], whole[:, 21:70], plain[:, 70:]]))
    assert (plain != whole).all()


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_a_narrower_base_takes_the_same_adapter(folders, oracles, precision, tuned):
    expected = oracles["a"].logits(TOKENS)
    found = all_logits(og.Model(folders["a"], precision=precision, tuned=tuned, threads=1), TOKENS)
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(oracles[None].logits(TOKENS) - expected)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_logits_do_not_depend_on_the_other_adapters_in_a_batch(tmp_path, precision):
    checkpoint = make_checkpoint(tmp_path / "base", **WIDE)
    paths = [write_peft(tmp_path / "a", checkpoint), write_peft(tmp_path / "b", checkpoint, 1, ".*up_proj|lm_head", 40)]
    expected = [all_logits(og.Model(path, precision=precision, threads=1), TOKENS, 1) for path in (checkpoint, *paths)]
    model = og.Model(checkpoint, precision=precision, threads=3)
    adapters = [None, *(loaded_model(model).load_adapter(find_adapter(path)) for path in paths)]
    order = [1, 0, 2, 2, 1, 1, 0]
    found = feed(model, *((new_sequence(model, adapters[index]), TOKENS) for index in order))
    assert np.array_equal(found, np.concatenate([expected[index] for index in order]))

    last = raw_forward(model, [(new_sequence(model, adapters[index]), TOKENS, index) for index in order])
    assert np.array_equal(np.ravel(last), np.concatenate([expected[i][len(TOKENS) - i :] for i in order]).ravel())


def test_a_pipeline_runs_each_request_under_its_own_adapter(tiny_fp32, folders, oracles):
    pipeline, names = og.Pipeline(tiny_fp32, threads=1, adapters=folders), [None, "a", "b"]
    expected = {name: oracles[name].greedy(TOKENS, 8) for name in names}
    assert len({tuple(tokens) for tokens in expected.values()}) == 3

    def complete(name):
        completion = pipeline.complete(TOKENS, adapter=name, **UNBROKEN)
        assert list(completion.tokens[len(TOKENS) :]) == expected[name]
        return completion.tokens_cached

    assert [complete(name) for name in names] == [0, 0, 0]
    with ThreadPoolExecutor(6) as threads:
        assert min(threads.map(complete, names * 2)) > 0


def test_scores_and_logits_are_the_adapters(tiny_fp32, folders, oracles):
    pipeline = og.Pipeline(folders["a"], adapters={"b": folders["b"]}, **FP32)
    for name, oracle in {None: oracles["a"], "b": oracles["b"]}.items():
        completion = pipeline.complete(TOKENS, adapter=name, return_logits=True, **UNBROKEN)
        logits = oracle.logits(completion.tokens)
        np.testing.assert_allclose(completion.logits, logits, atol=2e-4)
        expected = (logits - np.log(np.exp(logits).sum(1, keepdims=True)))[range(len(TOKENS) - 1), TOKENS[1:]]
        np.testing.assert_allclose(pipeline.score([TOKENS], adapter=name)[0], expected, atol=2e-4)
    with pytest.raises(og.ArgumentError, match="no adapter is named 'a': there are 'b'"):
        pipeline.complete(TOKENS, adapter="a")
    with pytest.raises(og.ArgumentError, match="adapters must be a dict"):
        og.Pipeline(tiny_fp32, adapters=[folders["a"]])


def test_a_generator_switches_between_adapters(tiny_fp32, folders, oracles):
    model = og.Model(tiny_fp32, threads=1)
    adapters, generator = og.Adapters(model), start(model, TOKENS)
    adapters.load(folders["a"], "a")
    adapters.load(folders["b"] / WEIGHTS, "b")
    for name in "bab":
        generator.set_active_adapter(adapters, name)
        np.testing.assert_allclose(generator.get_logits()[0, 0], oracles[name].logits(TOKENS)[-1], atol=2e-4)
    generator.rewind_to(0)
    generator.append_tokens(TOKENS[:5])
    assert run(generator, 6) == oracles["b"].greedy(TOKENS[:5], 6)
    adapters.unload("a")
    with pytest.raises(RuntimeError, match="in use"):
        adapters.unload("b")
    with pytest.raises(RuntimeError, match="already loaded"):
        adapters.load(folders["a"], "b")
    with pytest.raises(og.ModelError, match="Load the adapter's folder as the model"):
        og.Adapters(og.Model(tiny_fp32, threads=1, tuned=False)).load(folders["a"], "a")


def test_a_base_is_found_beside_the_adapter_and_its_tokenizer_serves(tiny_checkpoint, tmp_path):
    adapter = write_peft(tmp_path / "runs/one", tiny_checkpoint, base_model_name_or_path="./models/base")
    assert not og.Pipeline(adapter).available()
    with pytest.raises(og.ModelError, match=r"base_model_name_or_path in .*: \./models/base was not found"):
        og.Model(adapter)
    base = shutil.copytree(tiny_checkpoint, tmp_path / "models/base")
    assert og.Pipeline(adapter).available()
    assert og.Model(adapter, **FP32).info.tokenizer_folder.samefile(base)
    assert list(og.Tokenizer(adapter).encode("Hello")) == list(og.Tokenizer(base).encode("Hello"))
    shutil.copy(base / "tokenizer.json", adapter)
    assert og.Model(adapter, **FP32).info.tokenizer_folder == adapter


def test_a_reply_ends_at_the_eos_that_the_adapter_was_trained_with(folders, oracles, tiny_checkpoint, tmp_path):
    adapter = shutil.copytree(folders["a"], tmp_path / "adapter")
    reply = oracles["a"].greedy(TOKENS, 8)
    ending = Tokenizer.from_file(shutil.copy(tiny_checkpoint / "tokenizer.json", adapter)).id_to_token(reply[3])
    (adapter / "tokenizer_config.json").write_text(json.dumps({"eos_token": ending}))
    model = og.Model(adapter, **FP32)
    assert list(og.Tokenizer(model).eos_token_ids) == [EOS_ID, reply[3]]
    assert continuation(model, TOKENS, 8) == reply[: reply.index(reply[3])]


def test_a_config_keeps_its_adapter(folders, oracles):
    model = og.Model(og.Config(folders["a"], precision="fp32"))
    np.testing.assert_allclose(all_logits(model, TOKENS), oracles["a"].logits(TOKENS), atol=2e-4)


def test_an_adapter_and_its_base_come_from_the_hub(tiny_checkpoint, oracles, tmp_path, monkeypatch):
    with serve_hub(tmp_path, monkeypatch) as hub:
        write_peft(hub.root / "me/tuned", tiny_checkpoint, base_model_name_or_path="them/base", revision="v1")
        shutil.copytree(tiny_checkpoint, hub.root / "them/base")
        pipeline = og.Pipeline("me/tuned", adapters={"again": "me/tuned"}, **FP32)
        assert not pipeline.available()
        assert list(pipeline.complete(TOKENS, adapter="again", **UNBROKEN).tokens[40:]) == oracles["a"].greedy(
            TOKENS, 8
        )
        assert any("them/base" in request and "v1" in request for request in hub.asked)
        hub.asked.clear()
        np.testing.assert_allclose(
            all_logits(og.Model("me/tuned", **FP32), TOKENS), oracles["a"].logits(TOKENS), atol=2e-4
        )
        assert (pipeline.available(), hub.asked) == (True, [])


def test_a_batch_tells_adapters_of_one_base_apart(folders, tiny_checkpoint):
    assert (
        len({fingerprint(loaded_model(og.Model(path, **FP32))) for path in (tiny_checkpoint, *folders.values())}) == 3
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_dora": True}, "DoRA is not supported"),
        ({"peft_type": "IA3"}, "peft_type is 'IA3'"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({"alora_invocation_tokens": [5]}, "activated LoRA"),
        ({"target_parameters": ["mlp.experts.down_proj"]}, "stacked experts"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"use_next_years_idea": True}, "use_next_years_idea"),
        ({"r": 6}, r"of rank 6, but has \[5, 128\] and \[64, 5\]"),
        ({"lora_alpha": None}, "lora_alpha is missing"),
        ({"lora_alpha": "ten"}, "lora_alpha must be a positive number"),
        ({"rank_pattern": {"(": 2}}, "not a regular expression"),
        ({"base_model_name_or_path": None}, "base_model_name_or_path must be"),
        ({"base_model_name_or_path": "."}, "is an adapter too|is not a model"),
    ],
)
def test_a_config_that_is_not_supported_is_refused_by_name(tiny_checkpoint, tmp_path, settings, message):
    with pytest.raises(og.ModelError, match=message):
        og.Model(write_peft(tmp_path / "adapter", tiny_checkpoint, **settings), **FP32)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"model.embed_tokens.lora_embedding_A": (5, 384)}, "an adapter on the embedding"),
        ({"model.layers.0.mlp.up_proj.base_layer.bias": (128,)}, "training biases"),
        ({"lm_head.weight": (384, 64)}, "replacing the base model's own weights"),
        ({"model.layers.0.mlp.up_proj.lora_A.weight": (5, 96)}, r"\[128, 96\] in the adapter and \[128, 64\]"),
        ({"model.layers.9.mlp.up_proj.lora_A.weight": (5, 64)}, "needs a lora_A and a lora_B"),
        ({f"model.layers.9.mlp.up_proj.lora_{x}.weight": (5, 5) for x in "AB"}, "no product for model.layers.9"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(tiny_checkpoint, tmp_path, tensors, message):
    path = write_peft(tmp_path / "adapter", tiny_checkpoint) / WEIGHTS
    extra = {f"base_model.model.{name}": np.ones(shape, np.float32) for name, shape in tensors.items()}
    save_file(load_file(path) | extra, path)
    with pytest.raises(og.ModelError, match=message):
        og.Model(path.parent, **FP32)


def test_an_adapter_on_a_split_head_is_refused_with_a_precision_that_works(tiny_checkpoint, tmp_path):
    path = shutil.copytree(tiny_checkpoint, tmp_path / "base") / "model.safetensors"
    weights = load_file(path)
    weights["model.norm.weight"][3] *= 50
    save_file(weights, path)
    adapter = write_peft(tmp_path / "adapter", path.parent, targets="lm_head")
    with pytest.raises(og.ModelError, match=r"splits some heads .* at fp16 or fp32"):
        og.Model(adapter, threads=1)
    expected = NumpyLlama(merged(adapter, path.parent)).logits(TOKENS)
    np.testing.assert_allclose(all_logits(og.Model(adapter, **FP32), TOKENS), expected, atol=2e-3)


def test_damaged_and_missing_files_are_named(tiny_checkpoint, tiny_fp32, tmp_path):
    folder = write_peft(tmp_path / "adapter", tiny_checkpoint)

    def refused(message):
        with pytest.raises(og.ModelError, match=message):
            og.Pipeline(tiny_fp32, threads=1, adapters={"a": folder}).complete(TOKENS)

    (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-9])
    refused("adapter_model.safetensors is damaged or incomplete")
    (folder / WEIGHTS).rename(folder / "adapter_model.bin")
    refused("save it as safetensors")
    (folder / CONFIG).write_text(json.dumps([]))
    refused("adapter_config.json must hold a JSON object")
    (folder / CONFIG).unlink()
    refused("is not a PEFT adapter")


def test_each_row_of_a_table_may_name_an_adapter(folders, tiny_checkpoint):
    names, pipeline = [None, "a", "b"], og.Pipeline(tiny_checkpoint, adapters=folders, **FP32)
    completer = Completer(tiny_checkpoint, UNBROKEN, option_columns=["adapter"], adapters=folders, **FP32)
    texts = completer({"prompt": np.array(["Hi"] * 3, object), "adapter": np.array(names, object)})["text"].tolist()
    assert len(set(texts)) == 3 and texts == [pipeline.complete("Hi", adapter=n, **UNBROKEN).text for n in names]
