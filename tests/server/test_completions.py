"""/v1/completions and /generate."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.checkpoints import EOS_ID
from support.oracle import log_softmax

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client, of plain completions

PROMPT = "The quick brown fox"


def complete(server, prompt=PROMPT, **options):
    return server.client.completions.create(model="any", prompt=prompt, **{"temperature": 0} | options)


def test_greedy_text_is_the_oracles(server, vocabulary, tiny_oracle):
    prompt = vocabulary.encode(PROMPT).ids
    reply = complete(server)
    assert reply.choices[0].text == vocabulary.decode(tiny_oracle.greedy(prompt, 16))
    assert reply.choices[0].finish_reason == "length"
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), 16)
    assert reply.usage.total_tokens == len(prompt) + 16


def test_a_stream_joins_to_the_same_text_and_ends_with_usage(server):
    whole = complete(server, max_tokens=40)
    *chunks, last = complete(server, max_tokens=40, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text
    assert [chunk.choices[0].finish_reason for chunk in chunks if chunk.choices[0].finish_reason] == ["length"]
    assert (last.choices, last.usage.completion_tokens) == ([], 40)


def test_stop(server):
    text = complete(server, max_tokens=40).choices[0].text
    stop = text[20:26]
    choice = complete(server, max_tokens=40, stop=stop).choices[0]
    assert (choice.text, choice.finish_reason) == (text[: text.index(stop)], "stop")


def test_several_prompts_each_with_several_choices(server, vocabulary):
    prompts = [PROMPT, "Hello there"]
    rows = [vocabulary.encode(prompt).ids for prompt in prompts]
    options = {"temperature": 1, "seed": 7, "n": 3}
    reply = complete(server, prompts, **options)
    texts = [choice.text for choice in reply.choices]
    assert [choice.index for choice in reply.choices] == list(range(6))
    assert len(set(texts)) == 6
    assert texts[3:] == [choice.text for choice in complete(server, rows[1], **options).choices]
    assert texts == [choice.text for choice in complete(server, rows, **options).choices]
    assert reply.usage.prompt_tokens == sum(map(len, rows))
    assert complete(server, temperature=1).choices[0].text != complete(server, temperature=1).choices[0].text


@pytest.mark.parametrize("max_tokens", [0, 1, 4])
def test_echo_scores_the_prompt_even_when_it_is_cached(server, vocabulary, tiny_oracle, max_tokens):
    text = "Why is the sky blue? " * 6 + "é"
    prompt = vocabulary.encode(text).ids
    tokens = prompt + tiny_oracle.greedy(prompt, max_tokens)
    expected = log_softmax(tiny_oracle.logits(tokens))[:-1]
    choice = complete(server, text, echo=True, logprobs=3, max_tokens=max_tokens).choices[0]
    scores = choice.logprobs
    assert choice.text == vocabulary.decode(tokens)
    assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
    np.testing.assert_allclose(scores.token_logprobs[1:], expected[np.arange(len(expected)), tokens[1:]], atol=1e-3)
    top = [sorted(alternatives.values())[-3:] for alternatives in scores.top_logprobs[1:]]
    np.testing.assert_allclose(top, np.sort(expected)[:, -3:], atol=1e-3)
    assert scores.tokens[len(prompt) - 2 : len(prompt)] == [r"bytes:\xc3", r"bytes:\xa9"]
    assert scores.text_offset[: len(prompt) - 2] == [start for start, _ in vocabulary.encode(text).offsets[:-2]]


def test_the_end_token_has_a_logprob_too(server, vocabulary):
    """Evaluation harnesses drop the last entry, taking it for the generated token."""
    choice = complete(server, echo=True, logprobs=1, max_tokens=1, logit_bias={str(EOS_ID): 100}).choices[0]
    assert (choice.text, choice.finish_reason) == (PROMPT, "stop")
    assert len(choice.logprobs.token_logprobs) == len(vocabulary.encode(PROMPT).ids) + 1


def test_bias_and_penalties_follow_openais_formula(server, vocabulary, tiny_oracle):
    tokens = vocabulary.encode(PROMPT).ids
    counts, bias = np.zeros(vocabulary.get_vocab_size()), np.zeros(vocabulary.get_vocab_size())
    bias[[70, 71, EOS_ID]] = 12, 10, -100
    for _ in range(30):
        tokens.append(int((tiny_oracle.logits(tokens)[-1] + bias - 0.7 * counts - 1.5 * (counts > 0)).argmax()))
        counts[tokens[-1]] += 1
    options = {"logit_bias": {"70": 12, "71": 10, "2": -100}, "frequency_penalty": 0.7, "presence_penalty": 1.5}
    assert complete(server, max_tokens=30, **options).choices[0].text == vocabulary.decode(tokens[-30:])


def test_a_shared_prefix_is_reported_as_cached(server):
    prefix = list(range(100, 300))
    assert complete(server, [*prefix, 5]).usage.prompt_tokens_details.cached_tokens == 0
    assert 150 < complete(server, [*prefix, 6]).usage.prompt_tokens_details.cached_tokens <= 200


def test_concurrent_clients_get_what_each_would_alone(server):
    def ask(seed):
        return complete(server, PROMPT * (seed + 1), temperature=1, seed=seed, max_tokens=60).choices[0].text

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == [ask(seed) for seed in range(8)]


def events_of(text):
    return [json.loads(line.removeprefix("data: ")) for line in text.split("\n") if line.startswith("data: ")]


def test_generate_without_a_body_samples_fifty_tokens(server):
    replies = [server.fetch("POST", "/generate") for _ in range(2)]
    *pieces, summary = events_of(replies[0][1])
    assert (summary["tokens_in"], summary["tokens_out"]) == (1, 50)
    assert len(pieces) > 20
    assert pieces != events_of(replies[1][1])[:-1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_generate_with_a_prompt(server, encoding):
    body = json.dumps({"prompt": PROMPT, "temperature": 0, "max_tokens": 16}).encode(encoding)
    pieces = events_of(server.fetch("POST", "/generate", body)[1])[:-1]
    assert "".join(piece["text"] for piece in pieces) == complete(server).choices[0].text
