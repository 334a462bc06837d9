"""Whatever the text, the readers give a loss or a BenchError. BENCH_FUZZ_ROUNDS runs more."""

import os
import random
import re

import pytest
import torch

from bench import BenchError, Knowledge

ROUNDS = int(os.environ.get("BENCH_FUZZ_ROUNDS", 200))
RULES = [
    "a -> b or not c",
    "2.5: ∀x A(x) ∧ B(x) ⇒ ¬C(x). # why",
    "exactly_one(a, b, c)\n'a' <-> [b and \"c\"]",
    "a or exactly_one_dnf(b, not c)",
    "mutual_excl(a, b) and not exactly_one(c, a or b)",
]
THEORIES = [
    "fof(one, axiom, (a & ~b) => (c | $false)).",
    "cnf(2, hypothesis, p(X) | ~a | X != k, file('x.p', [n])). % why",
    "fof('n', axiom, ![X]: (p(X) => ?[Y]: (q(X, f(Y)) <~> a))). /* why */",
    "tff(t, type, y: $int > $o). tff(u, axiom, ![X: $int]: ($less(X, 2) => y($sum(X, -1)))).",
    "tff(s, type, s: $tType). tff(t, type, q: (s * $i) > $o). tff(k, type, k: s).\n"
    'tff(u, axiom, q(k, "o") <=> b).',
    "fof(d, axiom, $distinct(k, 1, \"o\") & (y(0) ~| y(2))). include('none.ax', [d]).",
    "fof(d, axiom, h <=> (p(k) & y(1))). fof(e, axiom, h | q(k, f(k)) | k = 1).",
]
LABELS = [
    ["a", "b", "c"],
    ["a", "p(k)", "q(k, f(k))"],
    ["y(0)", "y(1)", "y(k)"],
    ["p(1)", "q(k)", ""],
]
ODD = [
    *("\0", "\ud800", "é", "²", "٣", "\\", "\r", "\u2028", "'", '"', "“", "''", "'\0'", "'é'"),
    *("'\ud800'", '"\ud800"', "'$true'", "'$output 0'", "$o", "$i", "$real", "$quotient_e", "0"),
    *("1e999", "1/0", "9" * 5000, "x" * 5000, "(" * 300, "~" * 300, "not " * 49, "true", "nan"),
]


def pieces(text):
    return re.findall(r"'[^']*'|\"[^\"]*\"|[\w$]+|[-<=>~!]+|\S|\n", text)


def mutated(samples, draw):
    """Mostly words for words, which keeps the syntax and so reaches what comes after the parser."""
    known, text = pieces(" ".join(samples)), pieces(draw.choice(samples))
    words = [piece for piece in known if len(piece) > 2 or piece.isalnum()]
    for _ in range(draw.randint(1, 2)):
        at, kind = draw.randrange(len(text)), draw.random()
        if kind < 0.6:
            at = draw.choice([i for i, piece in enumerate(text) if piece in words] or [at])
            text[at] = draw.choice(words if kind < 0.4 else ODD)
        else:
            text[at : at + draw.randint(0, 3)] = draw.choices(known + ODD, k=draw.randint(0, 2))
        text = text or ["a"]
    return re.sub(r"\w+ \(", lambda call: call[0].replace(" ", ""), " ".join(text))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("samples", "compiler"), [(RULES, "tnorm"), (RULES, "proof"), (THEORIES, "proof")]
)
def test_any_text_gives_a_loss_or_a_clear_error(samples, compiler):
    draw, compiled = random.Random(0), 0
    for _ in range(ROUNDS):
        text = mutated(samples, draw)
        labels = LABELS[0] if samples is RULES else draw.choice(LABELS)
        try:
            knowledge = Knowledge.from_text(text, labels, compiler)
        except BenchError:
            continue
        except Exception as error:
            error.add_note(f"From {text[:500]!r} with {labels}")
            raise
        loss = knowledge.loss(torch.tensor([[0.0, 1, 1], [0.3, 0.6, 0.9]]))
        assert (loss >= 0).all(), text
        compiled += 1
    assert compiled > ROUNDS / 50


@pytest.mark.parametrize("name", ["'a\0b'", "'\ud800'"])
def test_a_name_that_the_prover_would_cut_or_choke_on_is_refused(name):
    with pytest.raises(BenchError, match=r"line 2: .* is not text"):
        Knowledge.from_text(f"fof(one, axiom,\n a | {name}).", ["a"])
