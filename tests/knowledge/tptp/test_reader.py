import math

import pytest
from random_logic import all_vectors

from bench import BenchError, Knowledge

Y = "tff(y, type, y: $int > $o).\n"


def allowed(text, labels):
    vectors = all_vectors(len(labels))
    consistent = vectors[Knowledge.from_text(text, labels).loss(vectors) == 0]
    return {"".join(str(int(value)) for value in vector) for vector in consistent}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("a => b", "00 01 11"),
        ("a <= b", "00 10 11"),
        ("a <=> b", "00 11"),
        ("a <~> b", "01 10"),
        ("a ~| b", "00"),
        ("a ~& b", "00 01 10"),
        ("~ a & 'b' & $true", "01"),
        ("a | $false", "10 11"),
    ],
)
def test_connectives_mean_what_tptp_says(formula, expected):
    assert allowed(f"fof(1, axiom, {formula}).", ["A", "B"]) == set(expected.split())


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("cnf(c, negated_conjecture, ~p(X) | q(X)).", ["p(a)", "q(a)"], "00 01 11"),
        ("fof(e, axiom, a = b & ?[X]: p(X)).", ["p(a)", "p(b)"], "00 11"),
        ("fof(e, axiom, ![X]: (X = a | X = b) & ?[X]: p(X)).", ["p(a)", "p(b)"], "01 10 11"),
        ("fof(e, axiom, ![X, Y]: X = Y & (p(a) | ~p(a))).", ["p(a)", "p(b)"], "00 11"),
        ("fof(s, axiom, ![X, Y]: (on(X, Y) => ~on(Y, X))).", ["on(a, b)", "on(b,a)"], "00 01 10"),
        ('fof(d, axiom, a => "x" = "y"). fof(n, axiom, b => 1 != 2).', ["a", "b"], "00 01"),
        ("fof(n, axiom, ![X]: (y(X) => X = 1)).", ["cat", "dog"], "00 01"),
        (Y + "fof(n, axiom, y(0) => y(1)).", ["y(1)", "y(0)"], "00 10 11"),
        (Y + "tff(n, axiom, ![X: $int]: (y(X) => $less(X, 0))).", ["y(-1)", "y(1)"], "00 10"),
        (Y + "tff(n, axiom, ?[X: $int]: y(X) & ~y(0)).", ["cat", "dog"], "00 01"),
        (
            """tff(s, type, pet: $tType). tff(c, type, (tom: pet)). tff(d, type, rex: pet).
            tff(p, type, likes: (pet * pet) > $o). /* a block
            comment */ tff(u, axiom, $distinct(tom, rex), file('a (b).p', [u, 1])).
            tff(m, hypothesis, ![X: pet, Y: pet]: (likes(X, Y) => X = Y)). % the end""",
            ["likes(tom, tom)", "Likes(Tom, Rex)"],
            "00 10",
        ),
    ],
)
def test_first_order_theories_allow_the_right_vectors(text, labels, expected):
    assert allowed(text, labels) == set(expected.split())


def test_arithmetic_agrees_with_python():
    facts = ["$sum(2, $product(3, $uminus(4))) = $difference(0, 10)", "$greatereq($abs(-2), 2)"]
    for a, b in [(7, 2), (-7, 2), (7, -2), (-7, -2), (6, -2)]:
        for kind, q in {"f": a // b, "t": math.trunc(a / b), "e": (a - a % abs(b)) // b}.items():
            facts += [
                f"$quotient_{kind}({a},{b}) = {q}",
                f"$remainder_{kind}({a},{b}) = {a - b * q}",
            ]
    assert allowed(f"tff(a, axiom, right <=> ({' & '.join(facts)})).", ["right"]) == {"1"}


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("fof(c, conjecture, a).", "is a conjecture"),
        ("fof(c, axoim, a).", "Did you mean 'axiom'"),
        ("fof(v, axiom, p(X)).", "X is not bound"),
        ("fof(v, axiom, ![X]: p(X) => p(X)).", "X is not bound"),
        ("fof(n, axiom, p(b) & p(b, b)).", "'p' takes 1 argument, but has 2"),
        ("tff(t, axiom, y(b)).", r"'b' has the type \$i where \$int"),
        ("tff(t, axiom, p(3)).", r"'3' has the type \$int where \$i"),
        ("tff(t, axiom, $sum(1, 2)).", r"where \$o is needed"),
        ("tff(t, axiom, a & p(a)).", r"'a' has the type \$o"),
        ("tff(t, axiom, y(1) = y(2)).", "is a formula"),
        ("tff(t, axiom, ![X: pet]: a).", "sort 'pet' is not declared"),
        ("tff(t, axiom, y(1.5)).", "1.5 is not supported"),
        ("tff(t, axiom, $ite(a, a, a)).", "not supported"),
        ("tff(t, type, y: $i > $o).", "already has another type"),
        ("tff(t, type, f: $i > ($i > $o)).", "must have the form"),
        ("fof(t, axiom, ![X: $int]: y(X)).", "only tff allows"),
        ("thf(h, axiom, a).", "dialect 'thf'"),
        ("fof(m, axiom, a & b <=> c).", "needs brackets"),
        ("fof(m, axiom, a)", "ends inside"),
        ("include('gone.ax').", "no file 'gone.ax'"),
        ("include('theory.p').", "includes itself"),
        (f"fof(m, axiom, {'~' * 5000}a).", "nested more than"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_the_file_the_line_and_the_cause(tmp_path, statement, message):
    (tmp_path / "theory.p").write_text(f"fof(first, axiom, $true).\n{Y}{statement}")
    with pytest.raises(BenchError, match=rf"theory\.p, line 3: .*{message}"):
        Knowledge.from_file(tmp_path / "theory.p", ["a"])


def test_an_include_selects_formulas_and_a_change_to_it_is_seen(tmp_path):
    (tmp_path / "main.p").write_text("include('part.ax', [kept]).")
    for kept, losses in {"a": [1, 0], "~a": [0, 1]}.items():
        (tmp_path / "part.ax").write_text(f"fof(kept, axiom, {kept}). fof(left, axiom, $false).")
        assert Knowledge.from_file(tmp_path / "main.p", ["a"]).loss([[0], [1]]).tolist() == losses


def test_a_theory_about_no_label_is_refused_and_hidden_atoms_are_named():
    with pytest.raises(BenchError, match="no atom of the theory is one of the labels"):
        Knowledge.from_text("fof(a, axiom, cat => animal).", ["dog"])
    assert "hidden: animl" in Knowledge.from_text("fof(a, axiom, cat => animl).", ["cat"]).notes[-1]


def test_tptp_has_no_t_norm():
    with pytest.raises(BenchError, match="needs the compiler 'proof'"):
        Knowledge.from_text("fof(a, axiom, cat).", ["cat"], "tnorm")


@pytest.mark.parametrize(
    "text",
    [
        "cnf(a1, axiom, ~a, b).",
        "cnf(a1, axiom, ~a, hidden). cnf(a2, axiom, ~hidden | b).",
        "fof(a1, axiom, a => b, other => a).",
        "fof(a1, axiom, a => b, other(a)).",
        "fof(a1, axiom, (a => b), (b => a)).",
        "fof(a1, axiom, (a => b),\nfof(a2, axiom, b => a)).",
    ],
)
def test_a_formula_after_a_comma_is_not_skipped_as_a_source(text):
    with pytest.raises(BenchError, match="Join formulas with"):
        Knowledge.from_text(text, ["a", "b"])


@pytest.mark.parametrize("role", ["axiom-certain", "plain - 'a, b'", "lemma-by(x, [y])", "axiom-1"])
@pytest.mark.parametrize("source", ["", ", handbook", ", 'page 3', [note]", ", 12 "])
def test_a_subrole_or_a_bare_source_changes_nothing(role, source):
    assert allowed(f"fof(c, {role}, a => b{source}).", ["a", "b"]) == {"00", "01", "11"}


def test_a_conjecture_with_a_subrole_is_still_refused():
    with pytest.raises(BenchError, match="is a conjecture"):
        Knowledge.from_text("fof(c, conjecture-likely, a).", ["a"])


def test_a_source_may_be_another_formulas_name():
    text = "fof(c1, axiom, a => b, unknown). cnf(c2, plain, ~a | b, c1, ['final'])."
    assert allowed(text, ["a", "b"]) == {"00", "01", "11"}


@pytest.mark.parametrize(
    ("formula", "labels"),
    [
        ("![X]: (p(X) => p(f(X, b)))", ["p(a)", "p(f(a, b))"]),
        ("has('red wine') => has(glass)", ["has('red wine')", "has(glass)"]),
    ],
)
def test_a_label_may_hold_any_ground_term(formula, labels):
    assert allowed(f"fof(1, axiom, {formula}).", labels) == {"00", "01", "11"}
