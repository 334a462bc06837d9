import pytest
from linear_toys import figure
from plugin_command import bench_command

import bench

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    out = tmp_path_factory.mktemp("digits")
    flags = "--model small --defense kb-reject,nr --samples 100 --threat white-box"
    attacks = "mka,apgd-ce,apgd-t,fab-t,square,adaptive"
    ran = bench_command("run", *flags.split(), "--attack", attacks, "--out", out)
    assert ran.status == 0, ran.err
    return bench.Result.load(out)


@pytest.mark.parametrize("defense", ["kb-reject", "nr"])
def test_adaptive_alone_is_as_strong_as_the_five_paper_attacks_together(result, defense):
    records = result.records[(result.records.defense == defense) & ~result.records.shared]
    correct = set(records[(records.attack == "clean") & (records.outcome == "correct")]["index"])
    evaded = records[records.query_evaded & (records.attack != "clean")]
    by_adaptive = correct - set(evaded[evaded.attack == "adaptive"]["index"])
    by_the_five = correct - set(evaded[evaded.attack != "adaptive"]["index"])
    assert 20 <= len(by_adaptive) <= 80
    assert len(by_adaptive) <= len(by_the_five) + 1


def test_a_blind_attack_flatters_the_defence_and_the_worst_case_does_not(result):
    worst = figure(result, defense="kb-reject")
    assert figure(result, "fab-t", defense="kb-reject") > worst + 20
    assert worst <= min(
        figure(result, a, defense="kb-reject") for a in ("clean", "adaptive", "mka")
    )


def test_a_rejected_sample_names_the_rules_that_it_broke_most(result):
    records = result.records[(result.records.defense == "kb-reject") & ~result.records.shared]
    rejected = records.outcome == "rejected"
    assert rejected.any()
    assert (records.broken_rules.notna() == rejected)[records.outcome != "evaded"].all()
    assert records[rejected].constraint_loss.min() > records[~rejected].constraint_loss.max()
