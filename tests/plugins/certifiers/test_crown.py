import pytest
import torch
from claims import Lambda, claim_of, labels_of

import bench
from bench.testing import check_certifier
from bench_defenses.kb_reject import KnowledgeMargin
from bench_plugins.certifiers import CROWN

pytestmark = pytest.mark.slow

LABELS = labels_of(2)
LINE = Lambda(lambda x: torch.cat([5 - 10 * x, 10 * x - 5], 1))
"""Wrong from 0.5 on."""


def certified(model, margin=None):
    """For a sample whose ball is right throughout, and one whose ball ends at 0.55."""
    x, y = torch.tensor([[0.2], [0.45]]), torch.tensor([[1, 0]] * 2)
    return CROWN.run(claim_of(model, x, y, LABELS, eps=0.1, margin=margin)).certified.tolist()


def rejecting(kind=KnowledgeMargin):
    """Rejects from about 0.28 to 0.72."""
    return kind(bench.Knowledge.from_text("exactly_one(a, b)", LABELS), -2.0)


def test_it_passes_the_test_kit():
    check_certifier(CROWN)


def test_the_rules_bound_is_used_only_where_it_is_that_margin_which_runs():
    class Lenient(KnowledgeMargin):
        def forward(self, scores):
            return super().forward(scores).masked_fill(scores[:, 1] > 0.4, -1)

    hooked = rejecting()
    hooked.register_forward_hook(lambda _, scores, m: m.masked_fill(scores[0][:, 1] > 0.4, -1))
    assert certified(LINE, rejecting()) == [True, True]
    assert certified(LINE, rejecting(Lenient)) == [True, False]
    assert certified(LINE, hooked) == [True, False]


def test_a_models_own_margin_counts_if_it_is_supported_and_else_its_scores_alone():
    def returning(margin):
        return Lambda(lambda x, line: bench.Output(line(x), margin(x[:, 0] - 0.49)), LINE)

    assert certified(returning(lambda past: past)) == [True, True]
    assert certified(returning(torch.sin)) == [True, False]


def test_the_judges_slack_on_the_radius_is_covered():
    x, y = torch.tensor([[0.4 - 1e-6], [0.4 - 1e-4]]), torch.tensor([[1, 0]] * 2)
    assert CROWN.run(claim_of(LINE, x, y, LABELS, eps=0.1)).certified.tolist() == [False, True]


def test_effort_multiplies_the_branches():
    """The score is |x − ½| − |x − ½| + 0.01, which cannot be shown positive without splits."""
    model = Lambda(lambda x: (x - 0.5).abs() - (0.5 - x).abs() + 0.01)
    x, y, labels = torch.tensor([[0.5]]), torch.tensor([[1]]), labels_of(1, exclusive=False)

    def holds(branches, effort):
        claim = claim_of(model, x, y, labels, eps=0.3, branches=branches, effort=effort)
        return bool(CROWN.run(claim).certified)

    assert [holds(1, 1), holds(1, 1000), holds(1000, 1)] == [False, True, True]
