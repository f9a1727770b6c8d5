"""Whole programs in the patterns of onnxruntime-genai's examples print the same on both libraries."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime_genai
import pytest

import ortgen
from ortgen.convert import convert
from support.exports import rewire
from support.whisper import PROMPT_TEXT, make_whisper, tone, write_audio

QUESTIONS = ["The quick brown fox", "Why?", "jumps over the lazy dog, and then"]
TOOL = {"type": "object", "properties": {"name": {"const": "clock"}, "zone": {"enum": ["UTC", "CET"]}}}
TOOL |= {"required": ["name", "zone"], "additionalProperties": False}


def load(og, folder, **sections):
    config = og.Config(str(folder))
    config.clear_providers()
    config.overlay(json.dumps(sections))
    return og.Model(config)


def start(og, model, **options):
    params = og.GeneratorParams(model)
    params.set_search_options(**options)
    return og.Generator(model, params)


def turn(tokenizer, role, text):
    messages = json.dumps([{"role": role, "content": text}])
    prompt = tokenizer.apply_chat_template(
        messages=messages, tools="", template_str="", add_generation_prompt=role == "user"
    )
    return tokenizer.encode(prompt)


def reply(generator, most=1000):
    tokens = []
    while not generator.is_done() and len(tokens) < most:
        generator.generate_next_token()
        tokens.append(int(generator.get_next_tokens()[0]))
    return tokens


def chat(og, folder):
    def attachments(paths) -> tuple[og.Images | None, og.Audios | None]:
        return (og.Images.open(*paths) if paths else None), None

    model = load(og, folder, search={"batch_size": 1, "max_length": 200, "num_beams": 1, "do_sample": False})
    tokenizer, generator = og.Tokenizer(model), start(og, model)
    yield model.type, model.device_type, attachments([])
    for question in QUESTIONS:
        generator.append_tokens(turn(tokenizer, "user", question))
        yield reply(generator, 4), generator.token_count()
        generator.get_logits()  # Without this, onnxruntime-genai never reads the reply's last token.


def questions_after_one_system_prompt(og, folder):
    model = og.Model(str(folder))
    tokenizer, generator = og.Tokenizer(model), start(og, model, max_length=90.0, repetition_penalty=1.1)
    system = turn(tokenizer, "system", "The dog")
    generator.append_tokens(np.concatenate([[], system]))  # As floats.
    generator.snapshot_state()
    for question in QUESTIONS:
        generator.append_tokens(turn(tokenizer, "user", question))
        yield reply(generator)
        generator.rewind_to(len(system))


def a_batch(og, folder):
    model = og.Model(str(folder))
    tokenizer, generator = og.Tokenizer(model), start(og, model, max_length=40, batch_size=len(QUESTIONS))
    prompts = tokenizer.encode_batch(QUESTIONS)
    yield prompts.shape(), tokenizer.decode_batch(prompts)
    generator.append_tokens(prompts)
    reply(generator)
    yield [generator.get_sequence(row).tolist() for row in range(len(QUESTIONS))]


def a_tool_call(og, folder):
    model = og.Model(str(folder))
    tokenizer = og.Tokenizer(model)
    schema = json.dumps(TOOL | {"x-guidance": {"whitespace_flexible": False}})
    for kind, grammar in [("json_schema", schema), ("lark_grammar", f"start: call\ncall: %json {schema}")]:
        params = og.GeneratorParams(model)
        params.set_search_options(max_length=120)
        params.set_guidance(kind, grammar)
        generator, stream = og.Generator(model, params), tokenizer.create_stream()
        generator.append_tokens(turn(tokenizer, "user", "Why?"))
        yield json.loads("".join(stream.decode(token) for token in reply(generator)))


def continuous_batching(og, folder):
    model = load(og, folder, engine={"static_batching": {"max_batch_size": 2}})
    tokenizer, engine = og.Tokenizer(model), og.Engine(model)
    yield engine.get_capabilities().configured_max_batch_size
    buffer, replies = engine.create_event_buffer(8), {}
    for question in QUESTIONS:
        request = engine.create_request()
        options = og.TurnOptions(request)
        options.set_max_generated_tokens(5)
        request.begin_turn(tokenizer.encode(question), options)
        replies[request] = []
    while engine.has_pending_requests():
        for event in engine.run(buffer):
            if event.flags & og.EngineEventFlags.TOKEN:
                replies[event.request].append(event.token)
            if event.flags & og.EngineEventFlags.TURN_FINISHED:
                replies[event.request] += [f"{event.finish_reason}", str(event.error_code), event.usage.prompt_tokens]
                event.request.close()
    yield list(replies.values())
    yield {name: type(value) for name, value in engine.get_speculative_stats().items()}


def speculation_from_the_config(og, folder):
    settings = {"ngram_size": 2, "max_draft_tokens": 4, "cooldown": False, "ngram_chained_lookup": False}
    model = load(og, folder, speculative=settings)
    yield og.GeneratorParams(model).get_speculative_options()
    generator = start(og, model, max_length=60, min_length=60)
    generator.append_tokens([5, 6, 7] * 4)
    yield reply(generator)
    stats = generator.get_speculative_stats()
    yield {name: type(value) for name, value in stats.items()}
    yield [stats[name] > 0 for name in ("completed_rounds", "target_forward_passes", "total_target_ms", "mtp_failures")]


def a_model_from_memory(og, folder):
    for wrap in (bytes, bytearray, memoryview, lambda data: np.frombuffer(data, np.uint8)):
        config, data = og.Config(str(folder)), wrap(onnx.load(folder / "model.onnx").SerializeToString())
        config.append_provider("cuda")
        config.set_provider_option("cuda", "device_id", "0")
        config.clear_providers()
        config.add_model_data("model.onnx", data)
        model = og.Model(config)
        config.remove_model_data("model.onnx")
        generator = start(og, model, max_length=8)
        generator.set_runtime_option("enable_profiling", "0")
        generator.set_runtime_option("disable_synchronize_execution_providers", "0")
        generator.append_tokens([5, 6])
        yield reply(generator)


def the_logits_of_a_text_that_fills_max_length(og, folder):
    generator = start(og, og.Model(str(folder)), max_length=4)
    generator.append_tokens([5, 6, 7, 8])
    yield generator.is_done(), generator.get_output("logits").argmax(-1).tolist(), generator.get_logits().argmax()
    with pytest.raises(RuntimeError, match="max_length"):
        generator.generate_next_token()


def logging(og, folder):
    entries, generator = [], start(og, og.Model(str(folder)), max_length=8)
    og.set_log_options(enabled=True, model_input_values=True)
    og.set_log_callback(entries.append)
    try:
        generator.append_tokens([5, 6])
    finally:
        og.set_log_options(enabled=False, model_input_values=False)
        og.set_log_callback(None)
    yield "input_ids" in "".join(entries)


def named_tensors(og, folder):
    tensors = og.NamedTensors()
    tensors["a"], tensors["b"] = np.eye(2, dtype=np.int32), og.Tensor(np.ones(3, np.float32))
    names = tensors.keys()
    yield sorted([*names[:1], names[1]]), isinstance(names, list)
    for name in names:
        assert name in tensors
        assert tensors[name].as_numpy().max() == 1
        del tensors[name]
    del tensors["a"]
    yield len(tensors), tensors.keys(), "a" in tensors
    with pytest.raises(RuntimeError, match="Tensor with name: a not found"):
        tensors["a"]


def errors_that_programs_match_on(og, folder):
    model = og.Model(str(folder))
    with pytest.raises(RuntimeError, match=r"max_length \(999\) cannot be greater than model context_length \(512\)"):
        start(og, model, max_length=999)
    generator = start(og, model, max_length=4)
    generator.append_tokens([5, 6])
    with pytest.raises(RuntimeError, match=r"size \(3\) \+ current sequence length \(2\) exceeds max length \(4\)"):
        generator.append_tokens([5, 6, 7])
    generator.set_runtime_option("terminate_session", "1")
    with pytest.raises(RuntimeError, match="Session in Terminated state, exiting!"):
        generator.generate_next_token()
    generator.set_runtime_option("terminate_session", "0")
    yield reply(generator)


@pytest.mark.parametrize(
    "program",
    [
        chat,
        questions_after_one_system_prompt,
        a_batch,
        a_tool_call,
        continuous_batching,
        speculation_from_the_config,
        a_model_from_memory,
        the_logits_of_a_text_that_fills_max_length,
        logging,
        named_tensors,
        errors_that_programs_match_on,
    ],
)
def test_a_program_prints_the_same(tiny_fp32, program):
    assert list(program(ortgen, tiny_fp32)) == list(program(onnxruntime_genai, tiny_fp32))


def test_transcribing_two_clips(tmp_path):
    convert(make_whisper(tmp_path / "checkpoint"), tmp_path / "model", precision="fp32", progress=False)
    clips = [str(write_audio(tmp_path / f"{hertz}.wav", tone(hertz, 1))) for hertz in (300, 2000)]

    def transcribe(og):
        model = load(og, tmp_path / "model")
        processor, generator = model.create_multimodal_processor(), start(og, model, batch_size=2, max_length=10)
        generator.set_inputs(processor([PROMPT_TEXT] * 2, audios=og.Audios.open(*clips)))
        reply(generator)
        return [generator.get_sequence(row).tolist() for row in range(2)]

    assert transcribe(ortgen) == transcribe(onnxruntime_genai)


@pytest.mark.parametrize("name", ["num_logits_to_keep", "onnx::Neg_67", "other"])
def test_an_extra_input_is_filled_or_reported(tiny_fp32, tmp_path, name):
    folder = shutil.copytree(tiny_fp32, tmp_path / "model")
    after = f'() => (float[B, S, V] logits) {{ shift = Cast<to=1>("{name}") logits = Add(inner_logits, shift) }}'
    onnx.save(rewire(onnx.load(folder / "model.onnx"), f'(int64 "{name}") => () {{}}', after), folder / "model.onnx")

    def generate(og):
        generator = start(og, og.Model(str(folder)), max_length=10, batch_size=2)
        if name == "other":
            with pytest.raises(RuntimeError, match="Missing Input: other"):
                generator.append_tokens([[5, 6, 7], [8, 9, 10]])
            return None
        generator.append_tokens([[5, 6, 7], [8, 9, 10]])
        return reply(generator)

    assert generate(ortgen) == generate(onnxruntime_genai)
