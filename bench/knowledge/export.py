"""Writes a traced loss as a Python function that needs nothing installed."""

from collections.abc import Sequence

from .proof.theory import Term


def python_source(terms: Sequence[Term], labels: Sequence[str]) -> str:
    """Label names appear only inside string literals, so none can become code."""
    lines = [
        '"""A constraint loss, written by `bench rules compile`."""',
        "",
        "LABELS = (",
        *(f"    {label!a}," for label in labels),
        ")",
        "",
        "",
        "def constraint_loss(y):",
        '    """`y[i]` is the probability of `LABELS[i]`: a number, an array or a tensor."""',
        "    loss = 0 * y[0]",
    ]
    for term in terms:
        factors = [f"y[{label}]" if on else f"(1 - y[{label}])" for label, on in term]
        lines.append(f"    loss = loss + {' * '.join(factors)}")
    return "\n".join([*lines, "    return loss", ""])
