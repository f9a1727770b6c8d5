"""Whisper in the Engine: each request's clip is its conditioning."""

import shutil

import onnx
import pytest

import ortgen as og
from support.generation import begin, drain, step, tokens_of
from support.whisper import PROMPT, random_features

COUNT = 10


@pytest.fixture(params=["builder", "early", "split", "merged"])
def layout(request, whisper_layouts):
    folder, reference = whisper_layouts[request.param]
    return og.Model(folder, threads=1), reference


def transcribe(engine, seed, **search):
    options = og.RequestOptions()
    options.set_inputs({"audio_features": random_features(seed)[None]})
    return begin(engine, PROMPT, COUNT, request=engine.create_request(options=options), **search)


def expected(reference, seed):
    return reference.oracle.greedy(reference.encoded[seed], PROMPT, len(PROMPT) + COUNT)[len(PROMPT) :]


def test_clips_share_a_pass_and_keep_their_own_tokens(layout):
    model, reference = layout
    engine = og.Engine(model)
    requests = [transcribe(engine, seed) for seed in (0, 1)]
    events = step(engine)
    assert [event.request for event in events] == requests
    events += drain(engine)
    assert [tokens_of(events, request) for request in requests] == [expected(reference, seed) for seed in (0, 1)]


def test_remembered_clips_keep_to_the_budget(whisper_fp32):
    engine = og.Engine(og.Model(whisper_fp32, threads=1), kv_cache_bytes=4 << 20)
    requests = [transcribe(engine, seed) for seed in range(8)]
    drain(engine)
    assert len(requests) * random_features(0).nbytes > 4 << 20 >= engine.get_stats().kv_bytes_cached > 0


def test_a_cache_whose_shape_is_not_declared(whisper, whisper_fp32, tmp_path):
    path = shutil.copytree(whisper_fp32, tmp_path / "model") / "decoder.onnx"
    decoder = onnx.load(path, load_external_data=False)
    for value in decoder.graph.input:
        if "_self_" in value.name:
            value.type.tensor_type.ClearField("shape")
    onnx.save(decoder, path)
    engine = og.Engine(og.Model(path.parent, threads=1))
    request = transcribe(engine, 0)
    assert tokens_of(drain(engine), request) == expected(whisper, 0)


def test_a_cached_prompt_serves_only_the_same_clip(whisper, whisper_fp32):
    assert expected(whisper, 0) != expected(whisper, 1)
    engine = og.Engine(og.Model(whisper_fp32, threads=1))
    for seed, cached in ((0, 0), (1, 0), (0, 3), (1, 3)):
        request = transcribe(engine, seed)
        events = drain(engine)
        assert tokens_of(events, request) == expected(whisper, seed)
        assert events[-1].usage.cached_prompt_tokens == cached


def test_a_cached_clip_counts_against_the_budget(whisper_fp32):
    engine = og.Engine(og.Model(whisper_fp32, threads=1), kv_cache_bytes=3 << 20)
    for seed in range(4):
        transcribe(engine, seed)
        drain(engine)
    transcribe(engine, 0)
    step(engine)
    assert random_features(0).nbytes < engine.get_stats().kv_bytes_cached <= 3 << 20
    assert drain(engine)[-1].usage.cached_prompt_tokens == 0


def test_a_request_without_a_clip_fails_alone(whisper, whisper_fp32):
    engine = og.Engine(og.Model(whisper_fp32, threads=1))
    deaf, request = begin(engine, PROMPT, COUNT), transcribe(engine, 0)
    events = drain(engine)
    [failure] = [event for event in events if event.request is deaf]
    assert type(failure.exception) is og.ArgumentError
    assert "needs audio" in failure.error == str(failure.exception)
    assert tokens_of(events, request) == expected(whisper, 0)


def test_bad_inputs_are_refused(whisper_fp32, tiny_fp32):
    options, features = og.RequestOptions(), random_features(0)[None]
    with pytest.raises(og.ArgumentError, match="input_ids"):
        options.set_inputs({"audio_features": features, "input_ids": [PROMPT]})
    options.set_inputs({"audio_features": features.repeat(2, axis=0)})
    for folder, message in ((whisper_fp32, "one clip; got 2"), (tiny_fp32, "takes no audio")):
        with pytest.raises(og.ArgumentError, match=message):
            og.Engine(og.Model(folder, threads=1)).create_request(options=options)
