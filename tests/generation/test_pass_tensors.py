"""get_input and get_output show the last pass as a plain graph would have run it."""

import numpy as np

from support.checkpoints import PAD_ID, VOCAB_SIZE
from support.generation import finish, force, random_tokens, start

PROMPT = random_tokens(11)


def test_logits_of_a_prompt_and_then_of_a_step(model, tiny_oracle):
    generator = start(model, PROMPT, chunk_size=4)
    expected = tiny_oracle.logits([*PROMPT, 77, 8, 9])[None]
    np.testing.assert_allclose(generator.get_output("logits"), expected[:, :11], atol=1e-4)
    force(generator, 77)
    np.testing.assert_allclose(generator.get_output("logits"), expected[:, :11], atol=1e-4)
    generator.get_logits()
    np.testing.assert_allclose(generator.get_output("logits"), expected[:, 11:12], atol=1e-4)
    generator.append_tokens([8, 9])
    np.testing.assert_allclose(generator.get_output("logits"), expected[:, 12:], atol=1e-4)
    assert generator.get_input("input_ids").tolist() == [[8, 9]]


def test_a_padded_batch(model, tiny_oracle):
    generator = start(model, [[5, 6, 7], [8]])
    assert generator.get_input("input_ids").tolist() == [[5, 6, 7], [8, PAD_ID, PAD_ID]]
    logits = generator.get_output("logits")
    assert logits.shape == (2, 3, VOCAB_SIZE)
    np.testing.assert_allclose(logits[1, :1], tiny_oracle.logits([8]), atol=1e-4)

    force(generator, 20, 21)
    np.testing.assert_allclose(generator.get_logits(), generator.get_output("logits"), atol=1e-4)
    assert generator.get_input("input_ids").tolist() == [[20], [21]]
    assert generator.get_input("attention_mask").tolist() == [[1, 1, 1, 1], [1, 0, 0, 1]]
    assert generator.get_input("position_ids").tolist() == [[3], [1]]


def test_the_cache(model, tiny_oracle):
    generator = start(model, [[5, 6, 7], [8]])
    assert generator.get_input("past_key_values.1.key").shape == (2, 2, 0, 16)
    keys = generator.get_output("present.1.key")

    layer = "model.layers.0"
    hidden = tiny_oracle._norm(f"{layer}.input_layernorm", tiny_oracle._weights["model.embed_tokens.weight"][5:9])
    values = tiny_oracle._linear(f"{layer}.self_attn.v_proj", hidden).reshape(4, 2, 16).swapaxes(0, 1)
    present = generator.get_output("present.0.value")
    np.testing.assert_allclose(present[0], values[:, :3], atol=1e-4)
    np.testing.assert_allclose(present[1], np.pad(values[:, 3:], [(0, 0), (0, 2), (0, 0)]), atol=1e-4)

    force(generator, 20, 21)
    generator.get_logits()
    np.testing.assert_array_equal(generator.get_input("past_key_values.1.key"), keys)
    assert generator.get_output("present.1.key").shape == (2, 2, 4, 16)


def test_looking_does_not_change_the_text(model):
    for options in [{}, {"num_beams": 2}, {"speculation": {"ngram_size": 2, "cooldown": False}}]:
        generator = start(model, PROMPT * 2, max_new_tokens=8, **options)
        while not generator.is_done():
            generator.generate_next_token()
            generator.get_output("logits")
            generator.get_output("present.0.key")
        assert finish(generator) == finish(start(model, PROMPT * 2, max_new_tokens=8, **options))
