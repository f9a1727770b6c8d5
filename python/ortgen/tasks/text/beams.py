"""Beam search, which the Engine does not do, for a job."""

import dataclasses

from ortgen._errors import ArgumentError
from ortgen.api.generator import Generator
from ortgen.api.generator_params import GeneratorParams
from ortgen.api.model import Model
from ortgen.api.tokenizer import Tokenizer
from ortgen.tasks.text.completion import Completion
from ortgen.tasks.text.job import Job
from ortgen.tasks.text.reply_text import ReplyText


def search_beams(model: Model, tokenizer: Tokenizer, job: Job) -> Completion:
    """The best beam, cut at the first stop string."""
    reply = ReplyText(job, tokenizer)
    params = GeneratorParams(model)
    params.set_search_options(**job.search)
    if params.get_search_options()["num_return_sequences"] != 1:
        raise ArgumentError("a Completion holds one text; use Generator for num_return_sequences above 1")
    if job.guidance:
        params.set_guidance(*job.guidance)
    params.input_ids = job.prompt.tokens  # this way in keeps the end token, which tells "stop" from "length"
    generator = Generator(model, params)
    while not generator.is_done():
        generator.generate_next_token()
    at_end_token = False
    for token in generator.get_sequence(0)[len(job.prompt.tokens) :].tolist():
        at_end_token = token in model.eos_token_ids
        if at_end_token or reply.stop_index is not None:
            break
        reply.add(token)
    _, completion = reply.finish(at_end_token=at_end_token)
    return dataclasses.replace(completion, first_token_ms=completion.latency_ms)  # all the tokens come at once
