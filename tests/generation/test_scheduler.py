"""The scheduler alone, on counts."""

import random

from support.hooks import Scheduler

DECODE = (1, True)


def scheduler(max_batch_size=4, max_scheduled_tokens=100, max_cache_tokens=320):
    return Scheduler(max_batch_size, max_scheduled_tokens, max_cache_tokens, block_size=32)


def test_admission_counts_whole_blocks():
    assert scheduler().admit([1, 32, 33]) == (3, 128)


def test_admission_stops_at_the_batch_size():
    assert scheduler().admit([1] * 9) == (4, 128)
    assert scheduler(max_scheduled_tokens=2).admit([1] * 9) == (2, 64)


def test_nobody_overtakes_a_turn_that_waits_for_memory():
    assert scheduler().admit([200, 200, 1]) == (1, 224)


def test_growth_pushes_out_the_newest():
    assert scheduler().admit([160, 160])[0] == 2
    assert scheduler().admit([161, 160])[0] == 1


def test_decoding_goes_on_through_a_long_prefill():
    assert scheduler().share([(1000, False), DECODE, (5, True)]) == [94, 1, 5]


def test_short_prompts_pass_a_long_one_but_leave_it_half():
    assert scheduler().share([(1000, False), (30, False), (30, False), (20, False)]) == [50, 30, 0, 20]


def test_long_prompts_go_in_order():
    assert scheduler().share([(70, False), (900, False), (900, False)]) == [70, 30, 0]


def test_any_mix_keeps_to_the_budget_and_makes_progress():
    chance = random.Random(0)
    for _ in range(2000):
        budget = chance.randint(1, 60)
        plan = scheduler(max_batch_size=16, max_scheduled_tokens=budget, max_cache_tokens=10**6)
        running, _ = plan.admit([1] * chance.randint(1, 20))
        demands = [
            (1 + chance.randint(0, plan.draft_room(running)), True)
            if chance.random() < 0.6
            else (chance.randint(2, 90), False)
            for _ in range(running)
        ]
        shares = plan.share(demands)

        assert sum(shares) == min(budget, sum(tokens for tokens, _ in demands))
        pairs = list(zip(shares, demands, strict=True))
        assert all(share == tokens if decoding else share <= tokens for share, (tokens, decoding) in pairs)
        assert [share for share, (_, decoding) in pairs if not decoding][:1] != [0]
