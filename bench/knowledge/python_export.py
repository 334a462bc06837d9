"""Writes a traced loss as a Python function that needs nothing installed."""

from collections.abc import Sequence

from .proof.theory import Term

HEADER = '"""A constraint loss, written by `bench rules compile`."""'


def python_source(terms: Sequence[Term], labels: Sequence[str]) -> str:
    """Label names appear only inside string literals, so none can become code."""
    lines = [
        HEADER,
        "",
        "LABELS = (",
        *(f"    {label!a}," for label in labels),
        ")",
        "",
        "",
        "def constraint_loss(y):",
        '    """`y` holds the probabilities of `LABELS`: a list, or an array [..., labels]."""',
        '    if hasattr(y, "shape"):',
        "        y = [y[..., i] for i in range(y.shape[-1])]",
        "    if len(y) != len(LABELS):",
        '        raise ValueError(f"There are {len(LABELS)} labels, not {len(y)}.")',
        "    loss = 0 * y[0]",
    ]
    for term in terms:
        factors = [f"y[{label}]" if on else f"(1 - y[{label}])" for label, on in term]
        lines.append(f"    loss = loss + {' * '.join(factors)}")
    return "\n".join([*lines, "    return loss", ""])
