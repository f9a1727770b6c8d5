"""Models share their threads, and the rows of a batch are sampled on them."""

from concurrent.futures import ThreadPoolExecutor

import psutil

import ortgen as og
from support.generation import random_tokens

PROMPTS = [random_tokens(9, seed) for seed in range(6)]
SAMPLING = {"temperature": 1.5, "top_p": 0.9, "repetition_penalty": 1.2, "random_seed": 4}


def generate(model, prompts, **options):
    params = og.GeneratorParams(model)
    params.set_search_options(max_new_tokens=12, min_length=21, batch_size=len(prompts), **options)
    params.input_ids = prompts
    return [list(row[9:]) for row in model.generate(params)]


def thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


def test_a_second_model_starts_no_threads(tiny_fp32):
    first = og.Model(tiny_fp32, threads=7)
    generate(first, PROMPTS)
    before = thread_ids()
    second = og.Model(tiny_fp32, threads=7)
    generate(second, PROMPTS)
    assert thread_ids() <= before


def test_models_that_run_at_once_give_their_own_tokens(tiny_fp32):
    models = [og.Model(tiny_fp32, threads=3) for _ in PROMPTS]
    alone = [generate(og.Model(tiny_fp32, threads=1), [prompt]) for prompt in PROMPTS]
    with ThreadPoolExecutor(len(models)) as pool:
        assert list(pool.map(lambda model, prompt: generate(model, [prompt]), models, PROMPTS)) == alone


def test_a_generator_samples_the_same_on_any_number_of_threads(tiny_fp32):
    one, many = (generate(og.Model(tiny_fp32, threads=n), PROMPTS, do_sample=True, **SAMPLING) for n in (1, 4))
    assert one == many
    assert len(set(map(tuple, one))) == len(PROMPTS)


def test_requests_in_a_batch_sample_as_they_do_alone(tiny_fp32):
    pipeline = og.Pipeline(tiny_fp32, threads=4)

    def complete(prompt):
        return pipeline.complete(prompt, max_new_tokens=30, **SAMPLING).tokens

    alone = [complete(prompt) for prompt in PROMPTS]
    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        assert list(pool.map(complete, PROMPTS)) == alone
