"""Public calls in any order, with any arguments, return or raise. The model is none the worse for them."""

import gc
import math
import os
import re
from functools import partial

import numpy as np
import pytest

import ortgen as og
from ortgen.convert import convert
from support import vision, whisper
from support.checkpoints import EOS_ID, VOCAB_SIZE
from support.experts import Mixture, with_experts
from support.fuzzing import check_cases
from support.generation import continuation, drain
from support.hooks import cache_bytes
from support.hybrids import make_hybrid
from support.peft import write_peft
from support.text_to_text import make_text_to_text

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")

ODD = [
    *(None, True, 0, 1, -1, 3, VOCAB_SIZE, 2**31, 2**63 - 1, 2**63, 10**400, 0.5, 1e-45, 3e38, -3e38, 1e308),
    *(math.nan, math.inf, -math.inf, 1j, np.uint64(2**64 - 1), np.float16(2), np.array(4), object(), og.Model),
    *("", "\0", "\ud800", "é😀", "logits", b"\xff", [], [[]], [None], [""], [[5], []], [5, [6]], [-1], {}, {5: None}),
    *(np.zeros((0, 3), int), np.zeros((3, 0), int), np.ones((1, 1, 1), int), np.ones(3, ">i2"), np.array([5], object)),
    *(np.broadcast_to(5, 2**58), np.full(VOCAB_SIZE, np.nan), range(3)),
]
if "ORTGEN_SANITIZED" not in os.environ:  # A sanitizer aborts where operator new would throw.
    ODD.append(np.empty((2**58, 0), int))
SEARCH = {
    **{"do_sample": True, "temperature": 0.7, "top_k": 0, "top_p": 0.5, "min_p": 0.1, "random_seed": 1},
    **{"num_beams": 3, "num_return_sequences": 2, "length_penalty": 2, "early_stopping": False, "batch_size": 2},
    **{"max_length": 12, "max_new_tokens": 2, "min_length": 9, "min_new_tokens": 2, "chunk_size": 1},
    **{"repetition_penalty": 2, "presence_penalty": 1, "frequency_penalty": 1, "no_repeat_ngram_size": 1},
    "logit_bias": {EOS_ID: 9.0},
}
MODES = [{}, {"do_sample": True, "random_seed": 1}, {"do_sample": False, "num_beams": 3}]
SPECULATION = {"ngram_size": 1, "max_draft_tokens": 16, "cooldown": False, "min_adaptive_k": 2}
PROMPTS = [[5], [5, 6, 5, 6], [7] * 33, [[5, 6], [7, 0]], [[5], [6, 7, 8]]]
NAMES = ["logits", "input_ids", "attention_mask", "position_ids", "present.0.key", "past_key_values.1.value"]
GUIDANCE = (["regex"], ["ab?c", "[0-9]+"])
COUNTS = [0, 1, 2, 5]

# For each object's methods, the sensible values of each argument. A dict stands for one of its keywords.
CALLS = {
    "params": {
        "set_search_options": [SEARCH],
        "set_speculative_options": [SPECULATION],
        "set_guidance": [*GUIDANCE, [True, False]],
        "try_use_cuda_graph_with_max_batch_size": [COUNTS],
    },
    "generator": {
        **{name: [] for name in ("generate_next_token", "compute_logits", "is_done", "get_logits", "get_next_tokens")},
        **{name: [NAMES] for name in ("get_input", "get_output")},
        **{name: [COUNTS] for name in ("rewind_to", "get_sequence")},
        "append_tokens": [PROMPTS],
        "set_logits": [[np.full((rows, VOCAB_SIZE), x) for rows in (1, 2, 3) for x in (0, 3e38, np.inf, -np.inf)]],
        "set_model_input": [NAMES, PROMPTS],
        "set_inputs": [[{"input_ids": [5]}]],
        "set_active_adapter": [[None], NAMES],
        "set_runtime_option": [["terminate_session"], ["0", "0", "1"]],
    },
    "turn": {
        **{name: [COUNTS] for name in ("set_seed", "set_max_generated_tokens", "set_top_p")},
        "set_search_options": [SEARCH],
        "set_guidance": GUIDANCE,
        "set_stop_strings": [[["e"], ["the", "a"]]],
        "set_logprobs": [COUNTS, [True, False]],
        "reset": [],
    },
    "request": {
        **{name: [COUNTS] for name in ("cancel_turn", "rewind_to_start_of_turn")},
        **{name: [PROMPTS] for name in ("begin_turn", "set_draft_tokens")},
        "close": [],
    },
    "engine": {"set_speculative_options": [SPECULATION], "create_event_buffer": [COUNTS], "get_stats": []},
    "tokenizer": {
        **{name: [PROMPTS] for name in ("decode", "decode_batch")},
        **{name: [NAMES] for name in ("encode", "to_token_id")},
        "encode_batch": [[NAMES]],
        "apply_chat_template": [[[{"role": "user", "content": "Hi"}]]],
        "update_options": [{"skip_special_tokens": False, "chat_template_kwargs": {}}],
        "create_stream": [{"stop": "a", "context": [5]}],
    },
    "stream": {"decode": [[5, 200]], "flush": []},
}


def is_about(argument, error):
    """Whether a TypeError refuses this argument as the caller gave it. Any other TypeError is a bug of ours."""
    for use in (len, iter):
        try:
            use(argument)
        except TypeError as refusal:
            if str(refusal) == str(error):
                return True
    refused_by_pybind11 = str(error).partition("Invoked with: ")[2]
    return bool(re.search(rf"(^|, |=){re.escape(repr(argument))}(,|;|$)", refused_by_pybind11, re.MULTILINE))


class Caller:
    """One of each object, and random calls on them."""

    def __init__(self, model, tokenizer, rng, max_length=60):
        self.model, self.tokenizer, self.stream, self.rng = model, tokenizer, tokenizer.create_stream(), rng
        self.params = og.GeneratorParams(model)
        self.params.set_search_options(max_length=max_length)
        self.generator = og.Generator(model, self.params)
        self.params.set_search_options(**dict(rng.sample(list(SEARCH.items()), 3)) | rng.choice(MODES))
        self.engine = og.Engine(model, max_batch_size=2, max_scheduled_tokens=rng.choice([1, 8, 2**63 - 1]))
        self.request, self.turn = self.engine.create_request(), og.TurnOptions(self.engine)
        self.turn.set_search_options(max_length=max_length)

    def value(self, sensible):
        is_odd = self.rng.random() < 0.2
        value = self.rng.choice(ODD if is_odd else sensible)
        if is_odd or value is None:
            self.odd_arguments.append(value)
        return value

    def call_a_method(self):
        owner = self.rng.choice([*CALLS, "params", "params", *["generator"] * 6])
        name, choices = self.rng.choice(list(CALLS[owner].items()))
        method = getattr(getattr(self, owner), name)
        if choices and isinstance(choices[0], dict):
            keyword, sensible = self.rng.choice(list(choices[0].items()))
            method(**{keyword: self.value([sensible])})
        else:
            method(*map(self.value, choices))

    def new_generator(self):
        self.params.input_ids = self.value([None, *PROMPTS])
        generator = og.Generator(self.value([self.model]), self.value([self.params]))
        if generator.token_count() == 0:
            generator.append_tokens(self.value(PROMPTS))
        self.generator = generator

    def generate(self):
        self.generator.generate_next_token()

    def begin_turn(self):
        if self.rng.random() < 0.5:
            self.request = self.engine.create_request(options=self.value([None]))
        self.request.begin_turn(self.value(PROMPTS), self.value([self.turn]))

    def run(self):
        self.engine.run(self.value([self.engine.create_event_buffer(1), self.engine.create_event_buffer(9)]))

    def score(self):
        og.score(self.model, [self.value(PROMPTS), [5, 6]], batch_size=self.value(COUNTS))
        og.position_logits(self.model, self.value(PROMPTS))

    def act(self):
        actions = [self.call_a_method, self.new_generator, self.generate, self.begin_turn, self.run, self.score]
        before = self.generator.get_sequence(0).tolist()
        self.odd_arguments = []
        try:
            self.rng.choices(actions, [24, 3, 6, 2, 4, 1])[0]()
        except (ValueError, TypeError, MemoryError) as error:
            if isinstance(error, TypeError) and not any(is_about(value, error) for value in self.odd_arguments):
                raise
            assert self.generator.get_sequence(0).tolist() == before


class AdaptingCaller(Caller):
    """Also loads, switches and unloads adapters."""

    def __init__(self, model, tokenizer, rng, folders):
        super().__init__(model, tokenizer, rng)
        self.adapters, self.folders = og.Adapters(model), folders

    def call_a_method(self):
        action, name = self.rng.random(), self.rng.choice("ab")
        if action < 0.1:
            self.adapters.load(self.rng.choice(self.folders), name)
        elif action < 0.15:
            self.adapters.unload(name)
        elif action < 0.3:
            self.generator.set_active_adapter(self.adapters, name)
        else:
            super().call_a_method()


class MediaCaller(Caller):
    """Also gives the generator what a processor makes of an image or of audio, often with one tensor damaged."""

    def __init__(self, model, tokenizer, rng, tensors):
        super().__init__(model, tokenizer, rng, max_length=min(model.info.context_length, 200))
        self.tensors = tensors

    def damaged(self, tensor):
        nudged = tensor.copy()
        nudged.flat[self.rng.randrange(tensor.size)] = self.rng.choice([0, 1, -1, 3, 2**31 - 1, tensor.max()])
        reshaped = [tensor[..., 1:], tensor[:0], tensor[0], tensor[None], tensor.T, np.concatenate([tensor, tensor])]
        return self.value([*reshaped, *[nudged] * 4, tensor.astype(np.float64), tensor.astype(np.int8)])

    def new_generator(self):
        generator = og.Generator(self.model, self.params)
        self.set_inputs(generator)
        self.generator = generator

    def set_inputs(self, generator):
        tensors, name = dict(self.tensors), self.rng.choice(list(self.tensors))
        if (action := self.rng.random()) < 0.5:
            tensors[name] = self.damaged(tensors[name])
        elif action < 0.6:
            del tensors[name]
        generator.set_inputs(tensors)

    def call_a_method(self):
        self.set_inputs(self.generator) if self.rng.random() < 0.1 else super().call_a_method()


def short_reply(model):
    return continuation(model, [5, 6, 7], 4)


def check_calls(model, expected, count, make_caller=Caller, reply=short_reply):
    tokenizer = og.Tokenizer(model)

    def check(rng):
        caller = make_caller(model, tokenizer, rng)
        for _ in range(150):
            caller.act()
        drain(caller.engine)
        assert reply(model) == expected

    check_cases(check, count)
    gc.collect()
    assert cache_bytes(model) == 0


@pytest.mark.parametrize("tuned", [True, False])
def test_random_calls(tiny_fp32, tiny_oracle, tuned):
    check_calls(og.Model(tiny_fp32, threads=1, tuned=tuned), tiny_oracle.greedy([5, 6, 7], 4), 10)


def test_random_calls_with_adapters(tiny_fp32, tiny_checkpoint, tiny_oracle, tmp_path):
    folders = [write_peft(tmp_path / f"rank {rank}", tiny_checkpoint, rank=rank) for rank in (1, 35)]
    caller = partial(AdaptingCaller, folders=folders)
    check_calls(og.Model(tiny_fp32, threads=1), tiny_oracle.greedy([5, 6, 7], 4), 4, caller)


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("kind", ["experts", "lfm2", "qwen3_5", "t5"])
def test_random_calls_on_other_layers(kind, tuned, tiny_fp32, tmp_path):
    options = {}
    if kind == "experts":
        folder, options = (
            with_experts(tiny_fp32, tmp_path / "model", Mixture(4)),
            {"kv_precision": "int8"} if tuned else {},
        )
    else:
        folder = make_text_to_text(tmp_path, kind) if kind == "t5" else make_hybrid(tmp_path, kind, "fp32")
    model = og.Model(folder, threads=1, tuned=tuned, **options)
    check_calls(model, short_reply(model), 4 if tuned else 2)


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("kind", [*vision.FAMILIES, "whisper"])
def test_random_calls_with_images_and_audio(kind, tuned, tmp_path):
    if kind == "whisper":
        convert(whisper.make_whisper(tmp_path / "checkpoint"), tmp_path / "model", precision="fp32", progress=False)
        model = og.Model(tmp_path / "model", threads=1, tuned=tuned)
        tensors = {"audio_features": whisper.random_features(0)[None], "input_ids": np.array([whisper.PROMPT])}
    else:
        model = og.Model(vision.make_vision_model(tmp_path, kind), threads=1, tuned=tuned)
        images = og.Images.open_bytes(vision.encoded(vision.picture()))
        made = model.create_multimodal_processor()(f"Hi {vision.MARKERS[kind]}!", images=images)
        tensors = {name: tensor.as_numpy() for name, tensor in made.items()}

    def reply(model):
        generator = og.Generator(model, og.GeneratorParams(model))
        generator.set_inputs(tensors)
        return generator.get_logits().tolist()

    check_calls(model, reply(model), 2, partial(MediaCaller, tensors=tensors), reply)
