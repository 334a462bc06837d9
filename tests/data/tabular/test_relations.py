from itertools import product

import pytest
import torch

from bench import BenchError
from bench.data.tabular.feature import Feature
from bench.data.tabular.relation_reader import read_relation
from bench.data.tabular.relations import Relations

FEATURES = (
    Feature("a", "integer", (0, 3)),
    Feature("Open loans", "real", (-1, 2)),
    Feature("flag", "integer", (0, 1)),
    Feature("job", "category", (0, 2), categories=("<none>", "Self-employed", "clerk")),
)
GRID = list(product(range(4), (-1, 0, 0.5, 2), (0, 1), range(3)))


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("open_loans <= a", lambda a, b, f, j: b <= a),
        ("a == Open loans + flag", lambda a, b, f, j: a == b + f),
        ("a > 0 -> flag = 1", lambda a, b, f, j: a <= 0 or f == 1),
        ("0 < 'Open loans' ≤ a / 2", lambda a, b, f, j: 0 < b <= a / 2),
        ("2 * (a - 1) != -open_loans * 4", lambda a, b, f, j: 2 * (a - 1) != -4 * b),
        ("NOT (flag AND a >= 2) or job == clerk", lambda a, b, f, j: not (f and a >= 2) or j == 2),
        ("job != self-employed <-> a<2", lambda a, b, f, j: (j != 1) == (a < 2)),
        ("not (flag <=> '<none>' == job)", lambda a, b, f, j: bool(f) != (j == 0)),
        ("exactly_one(flag, a == 1, a > .5)", lambda a, b, f, j: f + (a == 1) + (a > 0.5) == 1),
        ("!exactly_one(flag == true, a > 1)", lambda a, b, f, j: f + (a > 1) != 1),
    ],
)
def test_a_relation_holds_where_python_says_so(text, truth):
    relations = Relations(FEATURES, (read_relation(text, FEATURES),))
    values, expected = torch.tensor(GRID).double(), [bool(truth(*row)) for row in GRID]
    assert (~relations.broken(values).any(1)).tolist() == expected
    assert (relations.penalty(values) == 0).tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flagg > 0", "no feature 'flagg'. Did you mean 'flag'"),
        ("job == clerc", "no category 'clerc'. Did you mean 'clerk'"),
        ("job > 1", "job is a category"),
        ("a * flag < 2", "must be linear"),
        ("a / 0 < 2", "division by 0"),
        ("a", "comparison is missing"),
        ("1 < 2", "has no feature"),
        ("(a > 1", "closing bracket"),
        ("a > 1 ; flag", "';' is unexpected"),
        ("a-flag > 0", "minus needs spaces"),
        (" or ".join(f"a == {n}" for n in range(12)), "Split it"),
    ],
)
def test_a_faulty_relation_is_refused_by_its_cause(text, message):
    with pytest.raises(BenchError, match=message):
        read_relation(text, FEATURES)
