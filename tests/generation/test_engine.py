"""Requests, turns and events. The Generator is the oracle."""

import gc
import threading
import timeit

import numpy as np
import onnx
import pytest

import ortgen as og
from ortgen import EngineEventFlags as Flags
from ortgen import FinishReason
from support.checkpoints import EOS_ID, VOCAB_SIZE
from support.exports import rewire, write_export
from support.generation import NO_EOS, begin, continuation, drain, random_tokens, step, tokens_of
from support.oracle import log_softmax

PROMPT = random_tokens(11)


def test_requests_that_join_at_any_step_get_what_they_would_alone(model):
    engine = og.Engine(model, max_batch_size=3, max_scheduled_tokens=16)
    jobs, events = {}, []
    for seed in range(7):
        prompt = random_tokens(1 + 13 * seed, seed)
        options = {"do_sample": seed % 2 == 1, "random_seed": seed, "repetition_penalty": 1 + seed / 10}
        jobs[begin(engine, prompt, 12, **options)] = continuation(model, prompt, 12, **options)
        events += step(engine)
    assert (engine.get_stats().running, engine.get_stats().waiting) == (3, 4)
    events += drain(engine)
    assert [tokens_of(events, request) for request in jobs] == list(jobs.values())


def test_a_long_prompt_is_read_between_another_requests_tokens(model):
    engine = og.Engine(model, max_scheduled_tokens=21, pass_budget=100)
    short = begin(engine, PROMPT, 50, **NO_EOS)
    step(engine)
    long = begin(engine, random_tokens(200, 1), 5)
    assert [[event.request for event in step(engine)] for _ in range(10)] == [[short]] * 9 + [[short, long]]


def test_events(int4):
    engine = og.Engine(int4)
    request = begin(engine, PROMPT, 2, **NO_EOS)
    first, last = drain(engine)
    assert (first.request, first.turn_id, first.flags, first.finish_reason) == (request, 1, Flags.TOKEN, 0)
    assert (last.flags, last.finish_reason) == (Flags.TOKEN | Flags.TURN_FINISHED, FinishReason.MAX_GENERATED_TOKENS)
    assert last.usage == (11, 2, 0)

    begin(engine, [5], 9, request=request, logit_bias={EOS_ID: 100})
    (end,) = drain(engine)
    assert (end.turn_id, end.token, end.flags, end.finish_reason) == (2, None, Flags.TURN_FINISHED, FinishReason.EOS)
    assert end.usage == (1, 0, 0)


def test_a_small_buffer_loses_no_events(int4):
    engine = og.Engine(int4)
    requests = [begin(engine, [token], 4, **NO_EOS) for token in (5, 6, 7)]
    buffer, events = engine.create_event_buffer(2), []
    while engine.has_pending_requests():
        assert engine.run(buffer) is buffer
        assert len(buffer) <= 2
        events += buffer
    assert [len(tokens_of(events, request)) for request in requests] == [4, 4, 4]


def test_turns_continue_the_conversation_and_can_be_rewound(model):
    engine = og.Engine(model)
    request = begin(engine, PROMPT, 5)
    history = PROMPT + tokens_of(drain(engine), request)
    for follow_up in ([8, 9], [10]):
        begin(engine, follow_up, 5, request=request)
        events = drain(engine)
        assert tokens_of(events, request) == continuation(model, history + follow_up, 5)
        request.rewind_to_start_of_turn(events[0].turn_id)


def test_the_session_limit(int4):
    engine, options = og.Engine(int4), og.RequestOptions()
    options.set_max_session_tokens(13)
    request = begin(engine, PROMPT, 9, request=engine.create_request(options=options))
    assert [event.finish_reason for event in drain(engine)] == [FinishReason.NONE, FinishReason.MAX_SESSION_TOKENS]
    with pytest.raises(og.ArgumentError, match=r"14 tokens.*limit of 13"):
        request.begin_turn([5])


def test_a_seed_stays_for_later_turns(int4):
    engine = og.Engine(int4)
    request = begin(engine, PROMPT, 5, do_sample=True, random_seed=3)
    history = [*PROMPT, *tokens_of(drain(engine), request), 8]
    begin(engine, [8], 9, request=request, do_sample=True)
    assert tokens_of(drain(engine), request) == continuation(int4, history, 9, do_sample=True, random_seed=3)


def test_onnxruntime_genais_setters(int4):
    engine = og.Engine(int4)
    request = engine.create_request()
    turn = og.TurnOptions(request)
    settings = {"do_sample": True, "temperature": 1.3, "top_k": 30, "top_p": 0.9, "repetition_penalty": 1.4}
    settings |= {"no_repeat_ngram_size": 2}
    for name, value in (settings | {"seed": 5, "max_generated_tokens": 20, "min_generated_tokens": 20}).items():
        getattr(turn, f"set_{name}")(value)
    request.begin_turn(PROMPT, turn)
    turn.reset()
    assert tokens_of(drain(engine), request) == continuation(int4, PROMPT, 20, random_seed=5, **settings, **NO_EOS)


def test_a_stop_string_that_spans_tokens(int4):
    engine, tokenizer = og.Engine(int4), og.Tokenizer(int4)
    turn = og.TurnOptions(engine)
    turn.set_guidance("regex", "abcXYZdef")
    turn.set_stop_strings(["never", "XYZ"])
    for _ in range(2):
        request = engine.create_request()
        request.begin_turn(PROMPT, turn)
        events = drain(engine)
        assert tokenizer.decode(tokens_of(events, request)) == "abcXYZ"
        assert (events[-1].finish_reason, events[-1].matched_stop_string_index) == (FinishReason.STOP_STRING, 1)


def test_log_probabilities_are_the_models_own(model, tiny_oracle):
    engine, prompt = og.Engine(model, max_scheduled_tokens=16), random_tokens(49)
    begin(engine, prompt, 1)  # A cached prefix must not be used in place of scoring it.
    drain(engine)
    turn = og.TurnOptions(engine)
    turn.set_search_options(do_sample=True, temperature=3, min_new_tokens=4, logit_bias={EOS_ID: 200})
    turn.set_logprobs(3, prompt=True)
    engine.create_request().begin_turn(prompt, turn)
    events = drain(engine)

    assert [event.prompt_logprobs is not None for event in events] == [True, False, False, False, False]
    entries = events[0].prompt_logprobs + [event.logprobs for event in events]
    tokens = [*prompt, *(event.token for event in events[:-1]), EOS_ID]
    assert [entry.token for entry in entries] == tokens[1:]
    for entry, expected in zip(entries, log_softmax(tiny_oracle.logits(tokens[:-1])), strict=True):
        best = np.argsort(-expected)[:3]
        assert entry.logprob == pytest.approx(expected[entry.token], abs=1e-3)
        np.testing.assert_allclose(entry.top, np.column_stack([best, expected[best]]), atol=1e-3)


def test_cancelling_and_closing_running_and_queued_turns(int4):
    engine = og.Engine(int4, max_batch_size=2, prefix_cache=False)
    cancelled, closed, queued, kept = (begin(engine, PROMPT, 9, **NO_EOS) for _ in range(4))
    step(engine)
    assert [cancelled.cancel_turn(turn) for turn in (2, 1, 1)] == [False, True, False]
    queued.cancel_turn(1)
    for request in (closed, queued, queued):
        request.close()

    first, *rest = drain(engine)
    assert (first.request, first.finish_reason, first.usage.generated_tokens) == (cancelled, FinishReason.CANCELLED, 1)
    assert [event.request for event in rest] == [kept] * 9
    with pytest.raises(og.ArgumentError, match="closed"):
        closed.begin_turn([5])


def test_one_turns_failure_touches_no_other(model):
    engine = og.Engine(model)
    banned = {token: -np.inf for token in range(VOCAB_SIZE) if token != 300}
    failing, other = begin(engine, [5], 9, logit_bias=banned, no_repeat_ngram_size=1), begin(engine, PROMPT, 9)
    events = drain(engine)
    (failure,) = (event for event in events if event.flags & Flags.FAILED)
    assert (failure.request, failure.finish_reason) == (failing, FinishReason.FAILED)
    assert failure.error_code == og.EngineErrorCode.REQUEST_UNSERVICEABLE
    assert "no token can come next" in failure.error
    assert tokens_of(events, other) == continuation(model, PROMPT, 9)


def test_a_failed_pass_is_tried_again_turn_by_turn(tmp_path):
    """The graph itself fails on the last token id, and so does any pass that it is in."""
    graph = write_export(tmp_path, "with_past") / "model.onnx"
    ids = ", ".join(map(str, range(VOCAB_SIZE - 1)))
    lookup = f"""(int64[B, S] input_ids) => () <int64[{VOCAB_SIZE - 1}] ids = {{{ids}}}> {{
        inner_input_ids = Gather(ids, input_ids)
    }}"""
    onnx.save(rewire(onnx.load(graph), lookup), graph)
    model, options = og.Model(tmp_path, threads=1), {"logit_bias": {VOCAB_SIZE - 1: -np.inf}, **NO_EOS}
    engine = og.Engine(model)
    decoding = begin(engine, [5, 6], 6, **options)
    events = step(engine)
    failing, arriving = (begin(engine, prompt, 6, **options) for prompt in ([8, VOCAB_SIZE - 1], [7, 8, 9]))

    failure, *others = shared = step(engine)
    assert (failure.request, failure.finish_reason) == (failing, FinishReason.FAILED)
    assert "Gather" in failure.error
    assert [event.request for event in others] == [decoding, arriving]
    failing.rewind_to_start_of_turn(1)
    begin(engine, [8], 6, request=failing, **options)
    events += shared + drain(engine)
    for request, prompt in ((decoding, [5, 6]), (arriving, [7, 8, 9]), (failing, [8])):
        assert tokens_of(events, request) == continuation(model, prompt, 6, **options)


def test_a_turn_may_begin_before_the_last_ones_end_is_read(int4):
    engine = og.Engine(int4)
    request = begin(engine, PROMPT, 3)
    request.cancel_turn(1)
    begin(engine, [5], 2, request=request, **NO_EOS)
    del request
    assert [event.turn_id for event in drain(engine)] == [1, 2, 2]


def test_a_long_queue_does_not_slow_a_step(int4):
    def seconds(queued):
        engine = og.Engine(int4, max_batch_size=1)
        begin(engine, [5], 400, **NO_EOS)
        turn = og.TurnOptions(engine)
        for _ in range(queued):
            engine.create_request().begin_turn([5], turn)
        return min(timeit.repeat(lambda: (step(engine), engine.get_stats()), number=1, repeat=50))

    assert seconds(10_000) < 2.5 * seconds(0)


def test_a_request_that_nobody_holds_finishes_and_is_then_freed(int4):
    engine = og.Engine(int4, prefix_cache=False)
    begin(engine, PROMPT, 3, **NO_EOS)
    gc.collect()
    assert len(drain(engine)) == 3
    gc.collect()
    step(engine)
    assert engine.get_stats().kv_bytes_cached == 0


def test_other_threads_add_requests_while_one_runs(int4):
    engine, requests, events = og.Engine(int4), {}, []

    def submit(first_token):
        for token in range(first_token, first_token + 10):
            requests[token] = begin(engine, [token], 10)

    threads = [threading.Thread(target=submit, args=[first]) for first in (10, 20, 30)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads) or engine.has_pending_requests():
        events += step(engine)
    assert all(tokens_of(events, requests[token]) == continuation(int4, [token], 10) for token in range(10, 40))


def test_mistakes_leave_the_request_usable(int4, tiny_int4):
    engine = og.Engine(int4)
    request = engine.create_request()
    foreign = og.TurnOptions(og.Engine(og.Model(tiny_int4, threads=1)))
    mistakes = {
        "empty": lambda: request.begin_turn([]),
        "outside the vocabulary": lambda: request.begin_turn([384]),
        "no room": lambda: request.begin_turn([5] * 512),
        "one row": lambda: request.begin_turn([[5], [6]]),
        "batch_size=1": lambda: begin(engine, [5], 1, request=request, batch_size=2),
        "num_return_sequences=1": lambda: begin(engine, [5], 1, request=request, num_beams=2, num_return_sequences=2),
        "another model": lambda: request.begin_turn([5], foreign),
        "no turn 1": lambda: request.rewind_to_start_of_turn(1),
        "under way": lambda: request.set_draft_tokens([5]),
        "capacity": lambda: engine.create_event_buffer(0),
        "max_batch_size": lambda: og.Engine(int4, max_batch_size=0),
        "kv_cache_bytes must be at least": lambda: og.Engine(int4, kv_cache_bytes=100),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(og.ArgumentError, match=message):
            mistake()
    begin(engine, PROMPT, 5, request=request)
    with pytest.raises(og.ArgumentError, match="still under way"):
        request.begin_turn([5])
    assert tokens_of(drain(engine), request) == continuation(int4, PROMPT, 5)
