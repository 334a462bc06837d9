"""Random formulas, with a meaning that owes nothing to the code under test."""

from itertools import product
from math import prod

import torch


def random_formula(draws, names, depth, operators=("not", "and", "or", "->", "<->")):
    """A name, or a tuple of an operator and its parts."""
    if depth == 0 or draws.random() < 0.15:
        return draws.choice(names)
    operator = draws.choice(operators)
    count = {"not": 1, "->": 2, "<->": 2}.get(operator) or draws.randint(2, 3)
    parts = [random_formula(draws, names, depth - 1, operators) for _ in range(count)]
    return (operator, *(dict.fromkeys(parts) if operator.startswith("exactly") else parts))


def as_rule(formula):
    if isinstance(formula, str):
        return formula
    operator, *parts = formula[0], *map(as_rule, formula[1:])
    if operator == "not" or operator.startswith("exactly"):
        return f"{operator}({', '.join(parts)})"
    return f"({f' {operator} '.join(parts)})"


def as_tptp(formula):
    if isinstance(formula, str):
        return formula
    operator, *parts = formula[0], *map(as_tptp, formula[1:])
    signs = {"and": " & ", "or": " | ", "->": " => ", "<->": " <=> "}
    return f"~{parts[0]}" if operator == "not" else f"({signs[operator].join(parts)})"


def truth(formula, values):
    """Under the product t-norm, which on 0 and 1 is Boolean logic."""
    if isinstance(formula, str):
        return values[formula]
    operator, t = formula[0], [truth(part, values) for part in formula[1:]]
    alone = [prod(1 - other for other in t[:i] + t[i + 1 :]) for i in range(len(t))]
    some = 1 - prod(1 - each for each in t)
    match operator:
        case "not":
            return 1 - t[0]
        case "and":
            return prod(t)
        case "or":
            return some
        case "->":
            return 1 - t[0] * (1 - t[1])
        case "<->":
            return (1 - t[0] * (1 - t[1])) * (1 - t[1] * (1 - t[0]))
        case "exactly_one":
            return some * prod(1 - p * (1 - rest) for p, rest in zip(t, alone, strict=True))
        case "exactly_one_dnf":
            return 1 - prod(1 - p * rest for p, rest in zip(t, alone, strict=True))


def all_vectors(count):
    return torch.tensor(list(product((0, 1), repeat=count)), dtype=torch.float64)


def satisfied(formulas, names):
    """[2 ** names]: whether each of `all_vectors` satisfies every formula."""
    values = dict(zip(names, all_vectors(len(names)).T, strict=True))
    return torch.stack([truth(formula, values) == 1 for formula in formulas]).all(0)
