"""The same programs, run on onnxruntime-genai and on ortgen, see the same things."""

import numpy as np
import onnxruntime_genai
import pytest

import ortgen
from support.checkpoints import EOS_ID, PAD_ID, VOCAB_SIZE

PROMPT = np.array([5, 9, 77, 200, 31], np.int32)


def start(og, model, prompt, **options):
    params = og.GeneratorParams(model)
    params.set_search_options(**{"max_length": 16} | options)
    generator = og.Generator(model, params)
    generator.append_tokens(prompt)
    return generator


def state(generator, rows=1):
    sequences = [generator.get_sequence(row).tolist() for row in range(rows)]
    return sequences, generator.get_next_tokens().tolist(), generator.token_count(), generator.is_done()


def force(generator, *tokens):
    generator.get_logits()
    generator.set_logits(100 * np.eye(VOCAB_SIZE, dtype=np.float32)[list(tokens), None])
    generator.generate_next_token()


def the_loop(og, model):
    for options in [{}, {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2}, {"do_sample": True, "top_k": 1}]:
        generator = start(og, model, PROMPT, **options)
        yield state(generator)
        while not generator.is_done():
            generator.generate_next_token()
            yield state(generator)
        with pytest.raises(RuntimeError, match="max_length"):
            generator.generate_next_token()


def a_conversation(og, model):
    generator = start(og, model, PROMPT)
    force(generator, 40)
    force(generator, EOS_ID)
    yield state(generator)
    generator.append_tokens(og.Tensor(PROMPT[:2]))
    yield state(generator)
    generator.generate_next_token()
    yield state(generator)
    generator.rewind_to(3)
    generator.append_tokens(PROMPT[:1])
    generator.generate_next_token()
    yield state(generator)


def a_step_after_eos(og, model):
    generator = start(og, model, PROMPT)
    force(generator, EOS_ID)
    generator.generate_next_token()
    yield state(generator)


def a_padded_batch(og, model):
    generator = start(og, model, np.array([PROMPT, [8, 9, PAD_ID, PAD_ID, PAD_ID]], np.int32), batch_size=2)
    generator.generate_next_token()
    yield state(generator, 2)
    for tokens in [(EOS_ID, 10), (11, 11), (12, EOS_ID)]:
        force(generator, *tokens)
        yield state(generator, 2)


def tensors(og, model):
    generator = start(og, model, PROMPT)
    for _ in range(3):
        arrays = [generator.get_output("logits"), generator.get_input("input_ids"), generator.get_next_tokens()]
        yield [(array.shape, array.dtype, array.argmax(-1).tolist()) for array in arrays]
        generator.generate_next_token()
    yield generator.get_logits().shape, generator.get_logits().dtype


def an_engine(og, model):
    engine, limits = og.Engine(model), og.RequestOptions()
    limits.set_max_session_tokens(23)
    request, buffer = engine.create_request(options=limits), engine.create_event_buffer(4)
    turn = og.TurnOptions(request)
    turn.set_max_generated_tokens(3)
    for cancels in (False, True, False):
        turn_id = request.begin_turn(PROMPT, turn)
        while engine.has_pending_requests():
            for event in engine.run(buffer):
                yield event.request is request, event.turn_id, int(event.flags), event.token, event.finish_reason.name
                if event.flags & og.EngineEventFlags.TURN_FINISHED:
                    yield event.usage.prompt_tokens, event.usage.generated_tokens
                elif cancels:
                    yield request.cancel_turn(turn_id)
        turn.reset()


@pytest.mark.parametrize("program", [the_loop, a_conversation, a_step_after_eos, a_padded_batch, tensors, an_engine])
def test_both_libraries_agree(tiny_fp32, program):
    expected = list(program(onnxruntime_genai, onnxruntime_genai.Model(str(tiny_fp32))))
    assert list(program(ortgen, ortgen.Model(tiny_fp32, threads=1))) == expected


def test_search_options_have_the_same_names_and_defaults(tiny_fp32):
    theirs, ours = (
        og.GeneratorParams(og.Model(str(tiny_fp32))).get_search_options() for og in (onnxruntime_genai, ortgen)
    )
    assert {name: ours[name] for name in theirs} == theirs


@pytest.mark.parametrize("name", ["FinishReason", "EngineEventFlags", "EngineErrorCode"])
def test_enums_have_the_same_values(name):
    theirs, ours = (getattr(og, name).__members__ for og in (onnxruntime_genai, ortgen))
    assert {key: int(value) for key, value in ours.items()} == {key: int(value) for key, value in theirs.items()}
