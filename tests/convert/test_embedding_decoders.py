"""A decoder's checkpoint with sentence-transformers' modules, which may generate or embed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

import ortgen as og
from ortgen.convert import convert
from support.checkpoints import make_checkpoint
from support.encoders import write_modules
from support.hub import serve_hub

TEXTS = ["Hello there.", "Why is the sky blue?"]


def make_decoder(folder, *, has_head=True):
    write_modules(make_checkpoint(folder, tie_word_embeddings=True), {"pooling_mode": "lasttoken"}, "Normalize")
    if not has_head:
        tensors = load_file(path := folder / "model.safetensors")
        save_file({name.removeprefix("model."): tensor for name, tensor in tensors.items()}, path)
    return folder


def generate(spec):
    return og.Pipeline(spec, precision="fp32", threads=1).complete(TEXTS[0], max_new_tokens=4, temperature=0).tokens


def embed(spec):
    return og.Encoder(spec, precision="fp32", threads=1).embed(TEXTS)


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    """From the same weights, with no modules."""
    return generate(make_checkpoint(tmp_path_factory.mktemp("plain"), tie_word_embeddings=True))


@pytest.mark.parametrize("on_hub", [False, True])
def test_one_cache_holds_both_conversions(tmp_path, monkeypatch, tokens, on_hub):
    with serve_hub(tmp_path, monkeypatch) as hub:
        folder = make_decoder(hub.root / "lab/both")
        spec = "lab/both" if on_hub else folder
        assert generate(spec) == tokens
        assert_allclose(np.linalg.norm(vectors := embed(spec), axis=1), 1, atol=1e-5)
        hub.asked.clear()
        assert generate(spec) == tokens
        assert_array_equal(embed(spec), vectors)
        assert hub.asked == []


@pytest.mark.parametrize(
    ("has_head", "as_encoder", "embeds"),
    [(True, None, False), (True, True, True), (False, None, True), (False, False, False)],
)
def test_it_converts_to_what_it_was_saved_as_unless_told(tmp_path, tokens, has_head, as_encoder, embeds):
    source, target = make_decoder(tmp_path / "source", has_head=has_head), tmp_path / "out"
    convert(source, target, precision="fp32", progress=False, as_encoder=as_encoder)
    if embeds:
        assert_array_equal(embed(target), embed(source))
    else:
        assert generate(target) == tokens
