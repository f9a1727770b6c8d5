"""Threads, signals, callbacks and exit."""

import _thread
import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import ortgen as og
from support.checkpoints import EOS_ID
from support.generation import NO_EOS, begin, continuation, drain, finish, force, random_tokens, start, step, tokens_of

PROMPT = random_tokens(11)
# A log callback that runs no Python code, so the signal waits, as a real one does, until the core looks or returns.
PRESS_CTRL_C = functools.partial(next, iter(_thread.interrupt_main, "never"))


def test_threads_take_turns_on_one_generator(model):
    generator = start(model, PROMPT, **NO_EOS)

    def advance(_):
        generator.generate_next_token()
        generator.get_logits()
        generator.get_sequence(0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(advance, range(100)))
    assert generator.get_sequence(0)[11:].tolist() == continuation(model, PROMPT, 100, **NO_EOS)


def test_generators_share_a_model_between_threads(model):
    def text(seed):
        return continuation(model, random_tokens(20, seed), 30)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, range(8))) == list(map(text, range(8)))


def test_terminating_and_resuming(model, tiny_oracle):
    generator = start(model, PROMPT, max_new_tokens=5)
    generator.set_runtime_option("terminate_session", "1")
    for call in [generator.is_done, generator.generate_next_token, lambda: generator.append_tokens([5])]:
        with pytest.raises(RuntimeError, match="terminated"):
            call()
    generator.set_runtime_option("terminate_session", "0")
    assert finish(generator)[11:] == tiny_oracle.greedy(PROMPT, 5)


def test_ctrl_c_interrupts_a_prefill_and_the_prompt_is_not_added(model, tiny_oracle, log_to):
    generator = start(model, PROMPT, chunk_size=1, max_new_tokens=5)
    log_to(PRESS_CTRL_C, "model_input_values")
    with pytest.raises(KeyboardInterrupt):
        generator.append_tokens(random_tokens(490))
    og.set_log_options(enabled=False)
    assert generator.token_count() == 11
    assert finish(generator)[11:] == tiny_oracle.greedy(PROMPT, 5)


def test_ctrl_c_during_an_engines_step_loses_no_event(int4, log_to):
    engine = og.Engine(int4)
    requests = [begin(engine, PROMPT, 4, **NO_EOS) for _ in range(2)]
    log_to(PRESS_CTRL_C, "model_logits")
    with pytest.raises(KeyboardInterrupt):
        step(engine)
    og.set_log_options(enabled=False)
    events = drain(engine)
    assert [tokens_of(events, request) for request in requests] == [continuation(int4, PROMPT, 4, **NO_EOS)] * 2


def test_ctrl_c_inside_an_engines_pass_reaches_the_caller_and_fails_no_turn(model, log_to):
    engine, errors = og.Engine(model), [KeyboardInterrupt]
    request = begin(engine, PROMPT, 4)

    def callback(_):
        if errors:
            raise errors.pop()

    log_to(callback, "model_logits")
    with pytest.raises(KeyboardInterrupt):
        step(engine)
    assert tokens_of(drain(engine), request) == continuation(model, PROMPT, 4)


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("generate_next_token", ["length=11 do_sample=0 top_k=9", "length=12", "length=11"]),
        ("append_next_tokens", ["77", "78", "2"]),
        ("hit_max_length", ["13 tokens"]),
        ("hit_eos", ["row 0"]),
    ],
)
def test_log_options(int4, log_to, option, expected):
    entries = []
    log_to(entries.append, option)
    generator = start(int4, PROMPT, max_length=13, top_k=9)
    force(generator, 77)
    force(generator, 78)
    generator.rewind_to(11)
    force(generator, EOS_ID)
    assert all(text in entry for text, entry in zip(expected, entries, strict=True))


def test_a_callback_that_uses_its_generator_gets_an_error(int4, log_to):
    generator, errors = start(int4, PROMPT), []

    def callback(_):
        try:
            generator.is_done()
        except og.ArgumentError as error:
            errors.append(str(error))

    log_to(callback, "append_next_tokens")
    generator.generate_next_token()
    assert len(errors) == 1
    assert "callback" in errors[0]


EXITS_MID_STEP = """
import sys, threading, ortgen as og
model = og.Model(sys.argv[1], threads=1)
params = og.GeneratorParams(model)
params.set_guidance("regex", "[a-z]{400}")
params.input_ids = [5]
engine = og.Engine(model)
tokenizer = og.Tokenizer(model)
started = threading.Barrier(5)

def generate():
    model.generate(params)

def serve():
    engine.create_request().begin_turn([5])
    while engine.has_pending_requests():
        engine.run(engine.create_event_buffer(4))

def decode():
    tokenizer.decode([5] * 50)

def encode():
    tokenizer.encode("Hello")

def for_ever(work):
    started.wait()
    while True:
        work()

for work in (generate, serve, decode, encode):
    threading.Thread(target=for_ever, args=[work], daemon=True).start()
started.wait()
generate()
"""


def test_exiting_with_work_in_flight(tiny_int4):
    result = subprocess.run([sys.executable, "-c", EXITS_MID_STEP, tiny_int4], capture_output=True, check=False)
    assert (result.returncode, result.stderr) == (0, b"")
