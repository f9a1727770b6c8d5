"""The scheduler alone, on counts."""

import random

import pytest

from support.hooks import Scheduler


def scheduler(max_batch_size=4, max_scheduled_tokens=100, max_cache_tokens=320, pass_budget=30, positions=1000):
    return Scheduler(max_batch_size, max_scheduled_tokens, max_cache_tokens, 32, pass_budget, positions)


def decode(group, tokens=1, cached=0):
    return (tokens, True, cached, group)


def prompt(group, tokens, cached=0):
    return (tokens, False, cached, group)


def test_admission_counts_whole_blocks():
    assert scheduler().admit([1, 32, 33]) == ([0, 1, 2], 128)


def test_admission_stops_at_the_batch_size():
    assert scheduler().admit([1] * 9) == ([0, 1, 2, 3], 128)
    assert scheduler(max_scheduled_tokens=2).admit([1] * 9) == ([0, 1], 64)


def test_a_small_turn_passes_one_that_waits_for_memory_until_that_one_fits():
    assert scheduler().admit([200, 300, 1]) == ([0, 2], 256)
    assert scheduler().admit([300, 1]) == ([0], 320)


def test_growth_pushes_out_the_newest():
    assert scheduler().admit([160, 160])[0] == [0, 1]
    assert scheduler().admit([161, 160])[0] == [0]


def test_a_prompt_keeps_to_the_budget_only_beside_another_groups_reply():
    assert scheduler().share([prompt(1, 1000), decode(2), decode(3, 5)], 0) == [30, 1, 5]
    assert scheduler().share([prompt(1, 1000), decode(1), decode(1, 5)], 0) == [94, 1, 5]
    assert scheduler().share([prompt(1, 1000), prompt(2, 2000)], 0) == [100, 0]


@pytest.mark.parametrize("cached, beside, alone", [(0, 30, 100), (500, 18, 100), (1000, 13, 100), (9000, 12, 44)])
def test_a_deeper_prompt_gets_fewer_tokens(cached, beside, alone):
    assert scheduler().share([prompt(1, 1000, cached), decode(2)], 0) == [beside, 1]
    assert scheduler().share([prompt(1, 1000, cached)], 0) == [alone]
    assert scheduler(positions=0).share([prompt(1, 1000, cached), decode(2)], 0) == [30, 1]


def test_the_oldest_prompt_and_the_shortest_lead_by_turns():
    demands = [prompt(1, 1000), prompt(2, 200), prompt(3, 20)]
    assert [scheduler().share(demands, number) for number in (0, 1)] == [[0, 10, 20], [30, 0, 0]]


def test_many_short_prompts_of_one_group_are_a_long_one():
    assert scheduler().share([*[prompt(1, 10)] * 3, prompt(2, 25)], 0) == [5, 0, 0, 25]


def test_a_groups_further_rows_share_the_budget_and_leave_prompts_half():
    choices = [decode(1)] * 20
    assert scheduler().share(choices, 0) == [1] * 20
    assert scheduler().share([*choices, decode(2)], 0) == [1] * 16 + [0] * 4 + [1]
    assert scheduler().share([*choices, prompt(2, 99)], 0) == [1] * 8 + [0] * 12 + [16]
    assert sum(scheduler().share([*[decode(1, cached=2000)] * 20, decode(2)], 0)) == 4


def test_any_mix_keeps_to_the_token_limit_and_makes_progress():
    chance = random.Random(0)
    for number in range(2000):
        limit = chance.randint(1, 60)
        plan = scheduler(16, limit, 10**6, pass_budget=chance.randint(1, 60))
        running = len(plan.admit([1] * chance.randint(1, 20))[0])
        demands = [
            decode(chance.randint(1, 5), 1 + chance.randint(0, plan.draft_room(running)), chance.randint(0, 9000))
            if chance.random() < 0.6
            else prompt(chance.randint(1, 5), chance.randint(2, 90), chance.randint(0, 9000))
            for _ in range(running)
        ]
        rows = [(share, *demand) for share, demand in zip(plan.share(demands, number), demands, strict=True)]

        assert sum(row[0] for row in rows) <= limit
        assert all(share in (0, tokens) if decoding else share <= tokens for share, tokens, decoding, *_ in rows)
        replying = [(share, group) for share, _, decoding, _, group in rows if decoding]
        assert {group for share, group in replying if share} == {group for _, group in replying}
        reading = [share for share, _, decoding, *_ in rows if not decoding]
        assert any(reading) or not reading
