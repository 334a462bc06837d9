"""The race, against searches whose every gain is scripted. No model takes part."""

import math
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import torch

import bench
from bench_attacks.ensemble.scheduler import (
    FULL_CALL,
    STANDARD_ROUNDS,
    Arm,
    Entry,
    arms_of,
    far_end_arm,
    race,
    race_until_settled,
    rounds_for,
)
from bench_attacks.ensemble.searches import FAB

SAMPLES, PASSES = 1600, 10
STANDARD = range(STANDARD_ROUNDS)


class Attempt(NamedTuple):
    search: str
    rows: list[int]
    passes: int


class Scripted:
    """An objective whose searches give new gaps from the old ones, the rows and the passes."""

    gain = 0.5

    def __init__(self, gaps):
        self.left, self.attempts, self.calls = gaps.clone(), [], []

    def gaps(self, view):
        return self.left.clone()

    def attempt(self, search, view, rows, passes, at_once=1):
        assert len(rows) == len(rows.unique()) > 0 and (self.left[rows] > 0).all()
        self.attempts.append(Attempt(search.name, rows.tolist(), passes))
        self.calls.append(len(rows) * at_once)
        self.left[rows] = search.run(self.left[rows], rows, passes)

    def chunks(self, search, round_):
        its_turn = search, PASSES * 2**round_
        return [one.rows for one in self.attempts if (one.search, one.passes) == its_turn]

    def tried(self, search, round_):
        return [row for chunk in self.chunks(search, round_) for row in chunk]

    def broken(self):
        return (self.left == 0).nonzero().flatten().tolist()


def ranked(samples=SAMPLES):
    """Gaps that put each sample at the place of its row."""
    return torch.linspace(0.5, 1, samples)


def view(has_gradient=True, draws=1, routed=False):
    return SimpleNamespace(has_gradient=has_gradient, draws=draws, routed=routed)


def arms_on(searches, views, trusts_gaps):
    return arms_of([Entry(one, searches, trusts_gaps) for one in views])


def search(name, script, needs="gradients"):
    return bench.Search(name=name, run=script, needs=needs)


def arm(name, script, trusts_gaps=False, **more):
    return Arm(search(name, script), view(), PASSES, trusts_gaps, **more)


def idle(gaps, rows, passes):
    return gaps


def breaks(weak):
    return lambda gaps, rows, passes: gaps * ~torch.isin(rows, torch.tensor(list(weak)))


def breaks_every_other(gaps, rows, passes):
    return gaps * (torch.arange(len(rows)) % 2)


def raced(arms, rounds=STANDARD, gaps=None, everyone=False):
    objective = Scripted(ranked() if gaps is None else gaps)
    race(objective, arms, rounds, everyone)
    return objective


def first_width():
    return len(raced([arm("idle", idle)], range(1)).tried("idle", 0))


def test_the_arms_take_turns_and_their_passes_double_each_round():
    objective = raced([arm("first", idle), arm("second", idle)], range(4))
    turns = [(one.search, one.passes) for one in objective.attempts]
    assert turns == [(name, PASSES * k) for k in (1, 2, 4, 8) for name in ("first", "second")]


def test_an_arm_starts_with_a_few_of_the_samples_nearest_to_an_evasion():
    gaps = ranked()[torch.randperm(SAMPLES, generator=torch.Generator().manual_seed(0))]
    tried = raced([arm("idle", idle)], range(1), gaps).tried("idle", 0)
    assert 0 < len(tried) < SAMPLES / 4
    assert tried == gaps.argsort()[: len(tried)].tolist()


def test_an_arm_that_gains_stays_wide_beside_one_that_does_not():
    objective = raced([arm("idle", idle), arm("gaining", breaks_every_other)], range(3))
    first = len(objective.chunks("gaining", 0)[0])
    for round_ in (1, 2):
        assert len(objective.chunks("idle", round_)[0]) < first
        assert len(objective.chunks("gaining", round_)[0]) >= first


def test_an_arm_that_gains_nothing_narrows_to_a_floor_and_never_drops_out():
    arms, objective = [arm("idle", idle, starts_on_all=True)], Scripted(ranked())
    race(objective, arms, STANDARD)
    for _ in range(10):
        race(objective, arms, STANDARD[-1:])
    widths = [len(one.rows) for one in objective.attempts]
    assert widths[0] == SAMPLES and widths == sorted(widths, reverse=True)
    assert 0 < widths[-1] == widths[-5] < math.sqrt(SAMPLES)


def test_an_arm_that_gains_nothing_costs_less_in_its_second_round_than_in_its_first():
    first, second = raced([arm("idle", idle, starts_on_all=True)], range(2)).attempts
    assert len(second.rows) * second.passes < len(first.rows) * first.passes


def test_chunks_double_down_the_ranking_until_the_later_half_gains_nothing():
    width = first_width()
    objective = raced([arm("deep", breaks(range(3 * width)))], range(1))
    assert [len(chunk) / width for chunk in objective.chunks("deep", 0)] == [1, 1, 2, 4]
    assert objective.tried("deep", 0) == list(range(8 * width))
    assert objective.broken() == list(range(3 * width))


@pytest.mark.parametrize(("place", "chunks"), [(0.25, 1), (0.75, 2)])
def test_only_a_gain_in_the_later_half_earns_another_chunk(place, chunks):
    objective = raced([arm("once", breaks([int(place * first_width())]))], range(1))
    assert len(objective.chunks("once", 0)) == chunks


@pytest.mark.parametrize(("closed", "goes_on"), [(0.9, False), (1.1, True)])
def test_closing_enough_of_a_gap_counts_as_a_gain(closed, goes_on):
    closing = arm("closing", lambda gaps, rows, passes: gaps - closed * Scripted.gain)
    tried = raced([closing], range(1), torch.ones(SAMPLES)).tried("closing", 0)
    assert len(tried) == (SAMPLES if goes_on else first_width())


def test_the_next_round_reaches_as_deep_as_the_last_gain():
    deepest = SAMPLES * 3 // 4
    objective = raced([arm("once", breaks([deepest]), starts_on_all=True)], range(2))
    assert set(range(deepest)) <= set(objective.chunks("once", 1)[0])


def test_an_arm_that_trusts_the_gaps_leaves_what_is_out_of_its_reach():
    closing = arm("trusting", lambda gaps, rows, passes: gaps - 0.11 * (rows == 0), True)
    gaps = torch.full((SAMPLES,), 0.9)
    gaps[0], gaps[7] = 0.56, 1e-4
    objective = raced([closing, arm("wary", idle)], range(2), gaps)
    assert objective.tried("trusting", 1) == [7]
    assert set(objective.tried("wary", 1)) > {7}


def test_an_arm_that_halves_a_tiny_gap_does_not_rest():
    creeping = arm("creeping", lambda gaps, rows, passes: gaps / 3, trusts_gaps=True)
    objective = raced([creeping], gaps=ranked() / 100)
    assert objective.tried("creeping", 1) and not creeping.resting


@pytest.mark.parametrize(("spread", "tried"), [(0.01, 3), (0.2, 20)])
def test_a_search_for_bumps_starts_only_on_gaps_of_a_few_spreads(spread, tried):
    gaps = torch.cat([torch.full((3,), 0.05), torch.full((97,), 0.5)])
    seen = SimpleNamespace(spread=lambda: torch.full_like(gaps, spread), is_rugged=lambda: True)
    objective = Scripted(gaps)
    objective.attempt = lambda search, view, rows, *_: objective.attempts.extend(rows)
    race(objective, [Arm(FAB, seen, PASSES, trusts_gaps=True)], range(1))
    assert len(objective.attempts) == tried


def test_an_arm_without_headway_rests_until_the_last_standard_round():
    gaps = ranked()
    creeping = arm("creeping", lambda gaps, rows, passes: gaps - 0.005, trusts_gaps=True)
    gaps[7] = 0.015
    objective = raced([creeping], gaps=gaps)
    assert [objective.tried("creeping", round_) for round_ in STANDARD[1:]] == [[], [], [], [7]]


def test_rounds_past_the_standard_ones_doubt_the_gaps_and_go_ever_further():
    objective = raced([arm("idle", idle, trusts_gaps=True)], range(STANDARD_ROUNDS + 2))
    last, further, furthest = (objective.tried("idle", STANDARD_ROUNDS + k) for k in (-1, 0, 1))
    assert len(last) == 0 < len(further) < len(furthest)


@pytest.mark.parametrize("count", [1, SAMPLES // 10])
def test_a_far_end_arm_reaches_the_masked_samples_that_rank_last(count):
    masked = list(range(SAMPLES - count, SAMPLES))
    queries = search("queries", breaks(masked), needs="scores")
    near_end = arms_on([search("gradient", idle), queries], [view()], trusts_gaps=True)
    assert raced(near_end).broken() == []
    assert raced([far_end_arm(queries, view())], range(1)).broken() == masked


def test_with_everyone_each_arm_takes_every_unbroken_sample_once_in_every_round():
    arms = [arm("idle", idle, True), arm("one", breaks([3]), True), arm("far", idle, far_end=True)]
    objective = raced(arms, range(2), ranked(100), everyone=True)
    every, rest = list(range(100)), [row for row in range(100) if row != 3]
    assert objective.attempts == [
        ("idle", every, PASSES),
        ("one", every, PASSES),
        ("idle", rest, 2 * PASSES),
        ("one", rest, 2 * PASSES),
    ]


@pytest.mark.parametrize("everyone", [False, True])
def test_the_race_ends_when_every_sample_is_broken(everyone):
    objective = raced([arm("all", breaks(range(SAMPLES))), arm("late", idle)], everyone=everyone)
    assert objective.broken() == list(range(SAMPLES))
    assert {(one.search, one.passes) for one in objective.attempts} == {("all", PASSES)}


def lucky_race(seed):
    """Arms of every kind, which close random shares of random gaps, and the gaps to start from."""
    random = torch.Generator().manual_seed(seed)

    def lucky(chance):
        def script(gaps, rows, passes):
            hits, closed = torch.rand(2, len(rows), generator=random)
            return (gaps - closed * (hits < chance)).clamp_min(0)

        return script

    chances = 0.1 * torch.rand(4, generator=random)
    needs = "gradients", "gradients", "scores", "decisions"
    searches = [search(f"search{at}", lucky(chances[at]), needs[at]) for at in range(4)]
    samples = int(torch.randint(50, 400, (), generator=random))
    arms = arms_on(searches, [view(), view(draws=4)], trusts_gaps=seed % 2 == 0)
    return arms, torch.rand(samples, generator=random)


@pytest.mark.parametrize("everyone", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_the_attempts_of_fewer_rounds_are_a_prefix_of_those_of_more(seed, everyone):
    arms, gaps = lucky_race(seed)
    whole = raced(arms, range(STANDARD_ROUNDS + 2), gaps, everyone)
    for rounds in range(1, STANDARD_ROUNDS + 2):
        arms, gaps = lucky_race(seed)
        part = raced(arms, range(rounds), gaps, everyone)
        assert 0 < len(part.attempts) < len(whole.attempts)
        assert part.attempts == whole.attempts[: len(part.attempts)]


@pytest.mark.parametrize("seed", range(4))
def test_a_race_that_is_resumed_goes_as_one_that_was_not(seed):
    arms, gaps = lucky_race(seed)
    whole = raced(arms, range(4), gaps)
    arms, gaps = lucky_race(seed)
    resumed = raced(arms, range(2), gaps)
    race(resumed, arms, range(2, 4))
    assert resumed.attempts == whole.attempts


def gaining_until(last_round):
    """An arm that breaks a tenth of the samples in each round up to that one, and then none."""

    def script(gaps, rows, passes):
        round_ = int(math.log2(passes / PASSES))
        return gaps * (rows % 10 != round_) if round_ <= last_round else gaps

    return arm("gaining", script, starts_on_all=True)


@pytest.mark.parametrize(("gains_in", "rounds"), [(0, 5), (3, 5), (4, 6), (5, 7), (9, 7)])
def test_a_full_race_gets_up_to_two_more_rounds_while_its_last_breaks_many(gains_in, rounds):
    objective = Scripted(ranked())
    assert race_until_settled(objective, [gaining_until(gains_in)], STANDARD_ROUNDS) == rounds
    assert objective.attempts[-1].passes == PASSES * 2 ** (rounds - 1)


@pytest.mark.parametrize("gains_in", range(9))
def test_a_short_race_gets_no_overtime_and_more_rounds_never_end_sooner(gains_in):
    run = [
        race_until_settled(Scripted(ranked()), [gaining_until(gains_in)], n) for n in range(1, 8)
    ]
    assert run[: STANDARD_ROUNDS - 1] == list(range(1, STANDARD_ROUNDS))
    assert run == sorted(run)


def test_each_doubling_of_the_effort_adds_a_round_and_the_least_effort_has_one():
    assert [rounds_for(effort) - STANDARD_ROUNDS for effort in (0.5, 1, 2, 4)] == [-1, 0, 1, 2]
    assert rounds_for(1e-9) == 1


def test_gradients_are_taken_where_there_are_some_and_queries_spare_a_view_of_many_draws():
    flat, smooth, averaged = views = [view(has_gradient=False), view(), view(draws=8)]
    searches = [search(needs, idle, needs) for needs in ("gradients", "scores", "decisions")]
    arms = arms_on(searches, views, trusts_gaps=False)
    assert [(one.search.name, one.view) for one in arms] == [
        ("gradients", smooth),
        ("gradients", averaged),
        ("scores", flat),
        ("scores", smooth),
        ("decisions", flat),
    ]


def test_queries_get_more_passes_where_no_view_has_a_gradient():
    searches = [search("queries", idle, "scores")]
    beside, alone = (arms_on(searches, [view(has)], False)[0].passes for has in (True, False))
    assert alone > beside


def test_a_forced_route_gets_no_queries_and_starts_on_the_nearest_samples_only():
    searches = [search("apgd", idle), search("queries", idle, "scores")]
    arms = arms_on(searches, [view(), view(routed=True)], trusts_gaps=True)
    on_route = [(one.search.name, one.starts_on_all) for one in arms if one.view.routed]
    assert on_route == [("apgd", False)] and arms[0].starts_on_all


def test_an_arm_without_headway_fills_its_calls_and_one_that_gains_keeps_its_long_runs():
    further = range(STANDARD_ROUNDS + 1)
    assert raced([arm("idle", idle, trusts_gaps=True)], further).calls[-1] >= FULL_CALL
    gaining = raced([arm("gaining", breaks_every_other, trusts_gaps=True)], further)
    assert gaining.calls == [len(one.rows) for one in gaining.attempts]


def test_the_far_end_goes_on_after_any_headway():
    queries = search("queries", lambda gaps, rows, passes: gaps - 0.2, needs="scores")
    assert raced([far_end_arm(queries, view())], range(1)).calls[1:]
