"""Random traffic on models that cannot go back to every length: each reply is the one that it would be alone."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

import ortgen as og
from ortgen.convert import convert
from support.checkpoints import make_checkpoint
from support.generation import NO_EOS, begin, continuation, drain, random_tokens, step, tokens_of
from support.hooks import cache_bytes
from support.hybrids import make_hybrid
from support.peft import write_peft

TEXT = random_tokens(150)
SEARCHES = [{}, {}, {"num_beams": 3}, {"do_sample": True, "top_k": 5, "random_seed": 1}]


@pytest.fixture(scope="module", params=["lfm2", "qwen3_5", "windows"])
def folder(request, tmp_path_factory):
    """An int4 model, beside its checkpoint."""
    root = tmp_path_factory.mktemp(request.param)
    if request.param != "windows":
        return make_hybrid(root, request.param, "int4")
    # With a tied head, it would repeat its last token whatever came before.
    settings = {"head_dim": 16, "sliding_window": 9, "tie_word_embeddings": False}
    checkpoint = make_checkpoint(root / "checkpoint", "gemma3_text", **settings)
    convert(checkpoint, root / "int4", precision="int4", fast=True, progress=False)
    return root / "int4"


def prompt_from(chance, earlier):
    """Part or all of an earlier text, and then some tokens that a lookup can draft from."""
    text = chance.choice(earlier)[:250]
    kept = text[: len(text) - chance.choice([0, 0, 3, chance.randrange(len(text))])]
    return kept + random_tokens(chance.randrange(5), chance.randrange(3)) * chance.randrange(7)


def room_for(model, sequences):
    """A budget for that many of the longest texts here."""
    budget = 1 << 14
    while True:
        try:
            if og.Engine(model, kv_cache_bytes=budget).get_capabilities().max_request_length >= 320:
                return budget * sequences
        except og.ArgumentError:
            pass
        budget += budget // 4


@pytest.mark.parametrize("seed", range(3))
def test_beams_drafts_shared_prefixes_and_pre_emption_change_no_token(folder, seed):
    chance, model, alone = random.Random(seed), og.Model(folder, threads=2), og.Model(folder, threads=1)
    budget = room_for(model, 3)
    engine = og.Engine(model, kv_cache_bytes=budget, pass_budget=chance.choice([7, 18, 64]))
    engine.set_speculative_options(**[{"ngram_size": 2, "cooldown": False}, {"draft_model": alone}, {}][seed % 3])
    texts, turns, events = [TEXT], [], []
    for _ in range(30):
        prompt, count, search = prompt_from(chance, texts), chance.randrange(1, 40), chance.choice(SEARCHES) | NO_EOS
        expected = continuation(alone, prompt, count, **search)
        texts.append(prompt + expected)
        turns.append((begin(engine, prompt, count, **search), expected))
        for _ in range(chance.choice([0, 0, 1, 5, 20])):
            events += step(engine)
            assert cache_bytes(model) <= budget
    events += drain(engine)
    assert [tokens_of(events, request) for request, _ in turns] == [expected for _, expected in turns]
    assert engine.get_stats().cached_prompt_tokens > 0
    assert engine.get_stats().preemptions > 0


def test_adapters_in_one_batch_share_no_state(folder, tmp_path):
    targets, checkpoint = r".*(_proj|proj_\w+|\.w\d)", folder.with_name("checkpoint")
    adapters = {
        name: write_peft(tmp_path / name, checkpoint, seed, targets, base_model_name_or_path=str(folder))
        for seed, name in enumerate("ab")
    }
    alone = {name: og.Model(path, threads=1) for name, path in (adapters | {None: folder}).items()}
    assert len({tuple(continuation(model, TEXT, 8, **NO_EOS)) for model in alone.values()}) == 3
    chance, pipeline = random.Random(0), og.Pipeline(folder, threads=2, adapters=adapters, max_batch_size=4)
    jobs = [(prompt_from(chance, [TEXT]), chance.choice(list(alone))) for _ in range(24)]

    def complete(job):
        return pipeline.complete(job[0], adapter=job[1], max_new_tokens=12, **NO_EOS)

    with ThreadPoolExecutor(6) as threads:
        completions = list(threads.map(complete, jobs))
    for (prompt, name), completion in zip(jobs, completions, strict=True):
        assert list(completion.tokens[len(prompt) :]) == continuation(alone[name], prompt, 12, **NO_EOS)
    assert any(completion.tokens_cached for completion in completions)
