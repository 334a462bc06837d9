import random
import shutil
import subprocess
from importlib.resources import files
from itertools import combinations, product

import pytest
import torch
import z3
from random_logic import all_vectors, as_rule, as_tptp, random_formula, satisfied

from bench import BenchError, Knowledge
from bench.knowledge.compilers import as_theory
from bench.knowledge.proof import minimum_cover, tracing
from bench.knowledge.proof.prover import Deadline, Prover
from bench.knowledge.source_text import SourceText

AMPLE = Deadline("The rules", 1e6)
TASKS = files("bench_plugins.tasks")
Y = [f"y({i})" for i in range(10)]
NAMES = list("abcd")


def proved(rules, names=NAMES):
    return Knowledge.from_text("\n".join(rules), names, "proof")


def satisfiable_theory(draws, names, count=3):
    while True:
        formulas = [random_formula(draws, names, 2) for _ in range(count)]
        if satisfied(formulas, names).any():
            return formulas


def probabilities(labels):
    return torch.rand(50, labels, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_appendix_b_gives_the_papers_six_terms():
    cover = tracing.trace(as_theory(SourceText.read(TASKS / "fashion.p"), Y, AMPLE), AMPLE)
    all_off = [(5, 7, 9), (1, 3), (0, 1, 2, 4, 6, 8, 9), (0, 3, 6), (0, 1, 2, 4, 5, 6, 8)]
    published = [((3, True), (7, True)), *(tuple((i, False) for i in term) for term in all_off)]
    assert cover.exact and sorted(cover.terms) == sorted(published)
    knowledge = Knowledge.from_file(TASKS / "fashion.p", Y)
    assert knowledge.loss([[i / 10 for i in range(10)]]).item() == pytest.approx(1.155736, abs=1e-6)
    assert (knowledge.loss(all_vectors(10)) > 0).sum() == 666


@pytest.mark.slow
@pytest.mark.parametrize("name", ["animals", "cifar100", "pascal_part"])
def test_a_large_cover_forbids_exactly_what_the_rules_do(name):
    theory = as_theory(SourceText.read(TASKS / f"{name}.rules"), None, AMPLE)
    cover, solver = tracing.trace(theory, AMPLE), z3.Solver(ctx=theory.context)
    rules = z3.And([axiom.formula for axiom in theory.axioms])
    assert not cover.exact
    assert solver.check(rules != z3.And([*map(theory.forbidding, cover.terms)])) == z3.unsat


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("seed", range(15))
def test_the_loss_is_zero_just_on_the_vectors_that_some_hidden_values_allow(
    seed, exact, monkeypatch, tmp_path
):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(minimum_cover, "MAX_PRIMES", minimum_cover.MAX_PRIMES if exact else 0)
    draws, names = random.Random(seed), [*NAMES, "g", "h"]
    formulas = [*satisfiable_theory(draws, names), ("or", "a", ("not", "a"))]
    text = "\n".join(f"fof(f{i}, axiom, {as_tptp(f)})." for i, f in enumerate(formulas))
    knowledge, vectors = Knowledge.from_text(text, NAMES), all_vectors(4)
    assert torch.equal(knowledge.loss(vectors) == 0, satisfied(formulas, names).view(16, 4).any(1))
    # No term is spare: each is the only one on some vector.
    terms = knowledge.rule_losses_from_logits(vectors.logit()) > 0
    assert terms[terms.sum(1) == 1].any(0).all()


@pytest.mark.parametrize("seed", range(15))
def test_equivalent_theories_give_the_same_cover_and_it_is_the_smallest(seed):
    draws = random.Random(seed)
    forbidden = draws.sample(list(product((0, 1), repeat=4)), draws.randint(5, 12))
    allowed = [vector for vector in product((0, 1), repeat=4) if vector not in forbidden]

    def just(vector):
        return " and ".join("not " * (1 - on) + n for n, on in zip(NAMES, vector, strict=True))

    first = proved(f"not ({just(vector)})" for vector in forbidden)
    assert first.digest == proved([" or ".join(map(just, allowed))]).digest
    assert "exact" in first.notes[0]
    cubes = [set(product(*sides)) for sides in product([(0,), (1,), (0, 1)], repeat=4)]
    inside = [cube for cube in cubes if cube <= set(forbidden)]
    primes = [cube for cube in inside if not any(cube < other for other in inside)]
    fewer = combinations(primes, len(first.rules) - 1)
    assert all(set().union(*choice) != set(forbidden) for choice in fewer)


def test_ties_between_minimum_covers_are_broken_by_label_order():
    one = proved(["a -> b", "b -> c", "c -> d", "d -> a"])
    other = proved(["a -> c", "c -> b", "b -> d", "d -> a"])
    assert len(one.rules) == 4 and one.rules == other.rules


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_lemmas_1_and_2_hold_for_which_vectors_have_a_loss(seed):
    rules = [as_rule(formula) for formula in satisfiable_theory(random.Random(seed), NAMES)]
    weaker, stronger = (proved(some).loss(all_vectors(4)) > 0 for some in (rules[:2], rules))
    assert (weaker <= stronger).all()


def test_lemmas_1_and_2_fail_for_the_value_of_a_minimised_loss():
    weaker = ["a -> b", "a -> c"]
    assert proved(weaker).loss([[1, 0, 0, 0]]) == 2
    assert proved([*weaker, "not a"]).loss([[1, 0, 0, 0]]) == 1


def test_proof_tracing_says_that_it_ignores_weights():
    weighted = Knowledge.from_text("10: a -> b", NAMES).recompiled("proof")
    p = probabilities(4)
    torch.testing.assert_close(weighted.loss(p), p[:, 0] * (1 - p[:, 1]))
    assert "does not use the rules' weights" in weighted.notes[1]
    torch.testing.assert_close(weighted.recompiled("tnorm").loss(p), 10 * weighted.loss(p))


def test_a_theory_that_forbids_nothing_has_no_loss():
    knowledge = proved(["a or not a"])
    assert knowledge.rules == () and not knowledge.loss(probabilities(4)).any()
    assert knowledge.nearest_consistent([1, 0, 1, 0], {1: 1}) == (1, 1, 1, 0)


def test_an_inconsistent_theory_is_an_error_that_names_the_culprits():
    with pytest.raises(BenchError, match=r"inconsistent.*line 1, line 3, line 4\."):
        proved(["a", "c or d", "a -> b", "not b"])


@pytest.mark.slow
def test_thirty_outputs_of_a_first_order_theory_need_few_questions(monkeypatch):
    questions, allows = [], Prover.allows
    monkeypatch.setattr(Prover, "allows", lambda *a: questions.append(1) or allows(*a))
    text = """tff(y, type, y: $int > $o).
    tff(some, axiom, ?[X: $int]: (y(X) & $lesseq(0, X) & $less(X, 30))).
    tff(even, axiom, ![X: $int]: (y(X) => $remainder_e(X, 2) = 0))."""
    rules = Knowledge.from_text(text, [f"y({i})" for i in range(30)]).rules
    assert rules[:15] == tuple(f"not (y({i}))" for i in range(1, 30, 2))
    assert rules[15:] == (f"not ({' and '.join(f'not y({i})' for i in range(0, 30, 2))})",)
    assert len(questions) < 1000


def test_an_undecided_theory_is_an_error_and_is_not_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path))
    only_infinite_models = """fof(a, axiom, a => (![X]: less(X, next(X)) & ![X]: ~less(X, X)
        & ![X, Y, Z]: ((less(X, Y) & less(Y, Z)) => less(X, Z))))."""
    with pytest.raises(BenchError, match=r"(out of time|'unknown').* not known"):
        tracing.trace(as_theory(SourceText(only_infinite_models), ["a"], AMPLE), Deadline("t", 0.3))
    assert not list(tmp_path.rglob("*.json"))


def test_an_answer_of_unknown_is_never_taken_for_consistent(monkeypatch):
    monkeypatch.setattr(z3.Solver, "check", lambda *_: z3.unknown)
    with pytest.raises(BenchError, match="answered 'unknown'"):
        proved(["a or b or not c or not d"])


def test_a_second_compilation_proves_nothing(monkeypatch):
    first = proved(["a -> b or c"])
    monkeypatch.setattr(Prover, "allows", lambda *_: pytest.fail("asked the prover"))
    assert proved(["A => B | C"]).rules == first.rules


@pytest.mark.slow
@pytest.mark.skipif(shutil.which("eprover") is None, reason="needs eprover")
@pytest.mark.parametrize("seed", range(8))
def test_eprover_refutes_the_same_vectors_of_a_random_first_order_theory(seed):
    draws, labels = random.Random(seed), ["p(a)", "p(b)", "q(a)", "r"]
    atoms = ["p(X)", "p(Y)", "q(X)", "q(Y)", "h(X)", "h(b)", "(X = Y)", "(X = a)", "r"]
    prefixes = ["![X, Y]:", "?[X]: ![Y]:", "?[X, Y]:"]
    text = "fof(used, axiom, r | p(a) | p(b) | q(a))." + "".join(
        f"fof({i}, axiom, r | {draws.choice(prefixes)} {as_tptp(random_formula(draws, atoms, 2))})."
        for i in range(3)
    )
    losses = Knowledge.from_text(text, labels).loss(all_vectors(4))
    for vector, loss in zip(all_vectors(4).tolist(), losses, strict=True):
        facts = " & ".join("~" * (not on) + a for a, on in zip(labels, vector, strict=True))
        answer = subprocess.run(
            ["eprover", "--silent", "--cpu-limit=10", "--term-ordering=KBO6"],
            input=f"{text} fof(outputs, axiom, {facts}).",
            capture_output=True,
            text=True,
        )
        assert f"status {'Unsatisfiable' if loss else 'Satisfiable'}" in answer.stdout
