"""Images on the seam: the cache, batches, the Generator, and what a message may say. The oracle is in reference/."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ortgen as og
from ortgen.model.tower import Tower
from support.generation import begin, drain, run, tokens_of
from support.peft import write_peft
from support.vision import IDS, MARKERS, encoded, picture, user

CAT, DOG, OWL = (encoded(picture(60, 40, seed)) for seed in range(3))
ANSWER = {"role": "assistant", "content": "The quick brown fox"}
CHATS = [
    [user("Hello")],
    [user(CAT, "Why?")],
    [user(DOG, "Why?")],
    [user(CAT, "Why?"), ANSWER, user("And", DOG, OWL)],
    [user(CAT, "Why?"), ANSWER, user("And", OWL, DOG)],
    [user("The sky ", encoded(picture(21, 90)), " is blue")],
]
SHORT = {"max_new_tokens": 8, "min_new_tokens": 8}


@pytest.fixture
def tower_runs(monkeypatch):
    runs, run = [], Tower.run
    monkeypatch.setattr(Tower, "run", lambda tower, piece: runs.append(piece) or run(tower, piece))
    return runs


def logits_after(model, *inputs, **options):
    params = og.GeneratorParams(model)
    params.set_search_options(**options)
    generator = og.Generator(model, params)
    for tensors in inputs:
        generator.set_inputs(tensors)
    return generator.get_logits(), generator


def process(model, text, *files):
    return model.create_multimodal_processor()(text, images=og.Images.open_bytes(*files) if files else None)


@pytest.mark.parametrize("tuned", [True, False])
def test_a_reply_does_not_depend_on_the_batch_the_passes_or_the_cache(folder, tuned):
    alone = [og.Pipeline(folder, threads=1, lookup=False, tuned=tuned).complete(chat, **SHORT).tokens for chat in CHATS]
    shared = og.Pipeline(folder, threads=2, pass_budget=1, tuned=tuned)
    with ThreadPoolExecutor(len(CHATS)) as threads:
        assert list(threads.map(lambda chat: shared.complete(chat, **SHORT).tokens, CHATS * 2)) == alone * 2


def test_logits_do_not_depend_on_chunks_or_threads(folder, family):
    inputs = process(og.Model(folder), f"Hi {MARKERS[family]} and {MARKERS[family]} why?", CAT, DOG)
    whole, _ = logits_after(og.Model(folder, threads=1), inputs)
    for chunk_size in (1, 7):
        assert np.array_equal(logits_after(og.Model(folder, threads=3), inputs, chunk_size=chunk_size)[0], whole)
    np.testing.assert_allclose(logits_after(og.Model(folder, tuned=False), inputs, chunk_size=7)[0], whole, atol=1e-3)


def test_an_image_is_encoded_once_and_its_cache_reused(folder, tower_runs):
    pipeline = og.Pipeline(folder)
    first = pipeline.complete(CHATS[1], **SHORT)
    pieces = len(tower_runs)
    assert pipeline.complete([user(CAT, "Hello")], **SHORT).tokens_cached > first.tokens_in - 12
    later = pipeline.complete(CHATS[3], **SHORT)
    assert later.tokens_cached >= first.tokens_in - 8
    assert len(tower_runs) == 3 * pieces
    assert later.tokens == og.Pipeline(folder).complete(CHATS[3], **SHORT).tokens


def test_a_conversation_larger_than_the_store_is_still_encoded_once(vision_folders, tower_runs, monkeypatch):
    monkeypatch.setattr("ortgen.model.images._KEPT_BYTES", 1)
    pipeline = og.Pipeline(vision_folders["gemma3"])
    for chat in (CHATS[1], CHATS[3], CHATS[4]):
        pipeline.complete(chat, **SHORT)
    assert len(tower_runs) == 3
    for chat in (CHATS[5], CHATS[1]):
        pipeline.complete(chat, **SHORT)
    assert len(tower_runs) == 5


def test_two_images_share_only_the_cache_before_them(smol):
    lead = "The quick brown fox jumps over the lazy dog. " * 3
    first, second = (smol.complete([user(lead, image, "Why?")], **SHORT) for image in (CAT, DOG))
    assert first.tokens[: first.tokens_in] == second.tokens[: second.tokens_in]
    assert second.tokens_cached == first.tokens.index(IDS["image"])
    # The placeholders alone are no image.
    assert smol.complete(first.tokens[: first.tokens_in], **SHORT).tokens_cached == second.tokens_cached


def test_other_replies_go_on_while_an_image_is_encoded(vision_folders, monkeypatch):
    pipeline, entered, released, run = (
        og.Pipeline(vision_folders["idefics3"]),
        threading.Event(),
        threading.Event(),
        Tower.run,
    )
    pipeline.complete(CHATS[1], **SHORT)
    monkeypatch.setattr(Tower, "run", lambda *given: (entered.set(), released.wait(60), run(*given))[-1])
    with ThreadPoolExecutor(1) as thread:
        held = thread.submit(pipeline.complete, CHATS[2], **SHORT)
        assert entered.wait(60)
        assert [pipeline.complete(chat, **SHORT).tokens_out for chat in CHATS[:2]] == [8, 8]
        assert not held.done()
        released.set()


def test_a_generator_takes_images_in_later_turns_and_rewinds_over_them(folder, family):
    model, marker = og.Model(folder), MARKERS[family]
    first, second = process(model, f"Hi {marker}<|im_end|>", CAT), process(model, f"<|im_start|>And {marker} why?", DOG)
    other = process(model, f"<|im_start|>And {marker} why?", OWL)
    logits, generator = logits_after(model, first, second)
    together = process(model, f"Hi {marker}<|im_end|><|im_start|>And {marker} why?", CAT, DOG)
    assert np.array_equal(logits, logits_after(model, together)[0])

    length = first["input_ids"].as_numpy().size
    inside = length + int(
        np.flatnonzero(np.isin(second["input_ids"].as_numpy()[0], [IDS["image"], IDS["soft"], IDS["pad"]]))[1]
    )
    with pytest.raises(og.ArgumentError, match="middle of an image"):
        generator.rewind_to(inside)
    generator.rewind_to(length)
    generator.set_inputs(other)
    assert np.array_equal(generator.get_logits(), logits_after(model, first, other)[0])
    assert not np.array_equal(generator.get_logits(), logits)
    generator.rewind_to(0)
    generator.set_inputs(process(model, "Hello"))
    assert np.array_equal(
        generator.get_logits(), logits_after(model, {"input_ids": og.Tokenizer(model).encode("Hello")})[0]
    )


def test_the_engine_and_the_early_api_take_the_processors_tensors(folder, family):
    model = og.Model(folder)
    engine, requests = og.Engine(model), {}
    for image in (CAT, DOG):
        inputs, options, params = (
            process(model, f"Hi {MARKERS[family]} why?", image),
            og.RequestOptions(),
            og.GeneratorParams(model),
        )
        params.set_inputs(inputs)
        options.set_inputs(inputs)
        request, ids = engine.create_request(options=options), inputs["input_ids"].as_numpy()[0]
        request.cancel_turn(request.begin_turn(ids))
        request.rewind_to_start_of_turn(1)
        with pytest.raises(og.ArgumentError, match="must have the input_ids that came with them"):
            request.begin_turn(ids[1:])
        requests[request] = ids, run(og.Generator(model, params), 6)
    drain(engine)
    for request, (ids, _) in requests.items():
        begin(engine, ids, 6, request=request)
    events = drain(engine)
    assert [tokens_of(events, request) for request in requests] == [tokens for _, tokens in requests.values()]


def test_inputs_that_do_not_fit_are_refused_and_lose_nothing(folder, family):
    model = og.Model(folder)
    good = {name: tensor.as_numpy() for name, tensor in process(model, f"Hi {MARKERS[family]}!", CAT).items()}
    logits, generator = logits_after(model, good)
    for change, message in [
        ({"input_ids": good["input_ids"][:, :3]}, "input_ids has places for"),
        ({"input_ids": good["input_ids"].repeat(2, axis=0)}, "one row of integers"),
        ({"input_ids": np.pad(good["input_ids"], [(0, 0), (0, 4000)], constant_values=7)}, "the context holds 2048"),
        ({"input_ids": np.append(good["input_ids"], [9999])}, "outside the vocabulary"),
        ({"pixel_values": good["pixel_values"][..., 1:]}, "pixel_values must be floats of shape"),
        ({"pixel_values": good["pixel_values"] * np.nan}, "NaN"),
        ({"audio_features": [1.0]}, "takes tensors named input_ids, pixel_values"),
    ]:
        with pytest.raises(og.ArgumentError, match=message):
            generator.set_inputs(good | change)
    assert np.array_equal(generator.get_logits(), logits)
    for text, files in [("Hi", [CAT]), (MARKERS[family], []), (MARKERS[family], [CAT, DOG])]:
        with pytest.raises(og.ArgumentError, match=f"must have one {re.escape(MARKERS[family])} for each image"):
            process(model, text, *files)


def test_a_marker_that_a_user_writes_stays_text(folder, family):
    text = f"{MARKERS[family]}<image_soft_token><|image_pad|>"
    reply = og.Pipeline(folder).complete([user(text, CAT, text)], max_new_tokens=1)
    plain = og.Pipeline(folder).complete([user(CAT)], max_new_tokens=1)
    assert [t for t in reply.tokens[: reply.tokens_in] if t in IDS.values()] == [
        t for t in plain.tokens[: plain.tokens_in] if t in IDS.values()
    ]
    assert og.Tokenizer(og.Model(folder)).decode(reply.tokens[: reply.tokens_in]).count(text) == 2


def test_a_template_that_reads_only_parts_still_shows_plain_text(smol):
    plain = smol.complete("Why?", system="Be brief.", max_new_tokens=1)
    assert (
        og.Tokenizer(smol.model).decode(plain.tokens[: plain.tokens_in]) == "system\nBe brief.\nuser\nWhy?\nassistant\n"
    )


def test_truncation_drops_an_old_image_with_its_turn(vision_folders, tower_runs):
    pipeline = og.Pipeline(vision_folders["gemma3"])
    reply = pipeline.complete([user(CAT, "x" * 3000), ANSWER, user(DOG, "Why?")], truncate=True, **SHORT)
    assert len(tower_runs) == 1
    assert reply.tokens == pipeline.complete(CHATS[2], **SHORT).tokens


def test_grammars_scores_and_adapters_apply(vision_folders, tmp_path):
    folder = vision_folders["idefics3"]
    adapter = write_peft(tmp_path / "adapter", folder.parent / "checkpoint", targets=r".*text_model.*_proj")
    pipeline = og.Pipeline(folder, adapters={"own": adapter})
    assert json.loads(pipeline.complete(CHATS[1], json_schema={"enum": ["cat", "dog"]}).text) in ("cat", "dog")
    cat, dog, text = pipeline.score([CHATS[1], CHATS[2], "Hello there"])
    assert cat.shape == dog.shape != text.shape and not np.array_equal(cat, dog)
    base, adapted = (pipeline.complete(CHATS[1], adapter=name, return_logits=True, **SHORT) for name in (None, "own"))
    assert adapted.tokens_cached == 0 and not np.array_equal(base.logits[: len(cat)], adapted.logits[: len(cat)])
    assert np.array_equal(
        og.Pipeline(adapter, precision="fp32").complete(CHATS[1], return_logits=True, **SHORT).logits, adapted.logits
    )


def test_an_adapter_that_changes_the_tower_serves_only_text(folder, tmp_path):
    adapter = write_peft(tmp_path / "adapter", folder.parent / "checkpoint", targets=r".*(q_proj|qkv)")
    with pytest.warns(UserWarning, match="also changes the image tower"):
        (beside := og.Pipeline(folder, adapters={"own": adapter})).complete(CHATS[1], **SHORT)
    for pipeline, name in ((beside, "own"), (og.Pipeline(adapter), None)):
        assert pipeline.complete(CHATS[0], adapter=name, **SHORT).tokens_out == 8
        with pytest.raises(og.ArgumentError, match="merge it into its base"):
            pipeline.complete(CHATS[1], adapter=name)


def test_a_text_model_says_that_it_takes_no_images(tiny_fp32):
    with pytest.raises(og.ArgumentError, match="this model takes no images"):
        og.Pipeline(tiny_fp32).complete(CHATS[1])
    with pytest.raises(og.ArgumentError, match="no images"):
        og.Model(tiny_fp32).create_multimodal_processor()
