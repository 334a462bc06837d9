"""Models that are not what their trace says, each only in a hole that no random point meets."""

import contextlib
from dataclasses import replace

import pytest
import torch
from claims import Lambda, claim_of, labels_of
from torch.nn import functional

import bench
from bench.views.translation import Translated, with_translation
from bench_plugins.certifiers import CROWN

X, Y, LABELS = torch.tensor([[0.7, 0.2, 0.4]]), torch.tensor([[1, 0]]), labels_of(2)
HOLE = torch.tensor([[0.68, 0.24, 0.41]])
BATCH = 48


def spike(x):
    """[B, 3]: 3 in the hole, and 0 outside it."""
    return (3 - 5000 * (x - HOLE).abs().amax(1, keepdim=True)).relu().repeat(1, 3)


def claim_against(rival):
    model = Lambda(lambda x: torch.stack([1 + 0 * x[:, 0], rival(spike(x))[:, 0]], 1))
    return replace(claim_of(model, X, Y, LABELS, branches=100), batch_size=BATCH)


def through_reshape(s):
    grid = torch.stack([s, s], 2)
    grid.transpose(0, 1).reshape(-1).zero_()  # a view only in a batch of one
    return grid[:, :, 0]


def through_data(s):
    quiet = 0 * s
    quiet.data.add_(s)
    return quiet


def through_assigned_data(s):
    quiet = 0 * s
    quiet.data = s
    return quiet


def through_overlap(s):
    rows = torch.stack([s, 0 * s], 1) * torch.tensor([1.0, 0, 0])
    rows[:, :, 1:] += rows[:, :, :-1]  # reads what it has just written
    return rows[:, 0, 2:]


def swallowed(read):
    def rival(s):
        with contextlib.suppress(Exception):
            if read(s):
                return s
        return 0 * s

    return rival


OTHER_FUNCTIONS = {
    "alias": through_reshape,
    "data": through_data,
    "assigned data": through_assigned_data,
    "overlap": through_overlap,
    "large batch": lambda s: s if len(s) > 40 else 0 * s,
    "batch's size": lambda s: functional.max_pool1d(s[:, None] * (len(s) - 1), 3)[:, 0],
    "other rows": lambda s: s - s.mean(0),
    "not exporting": lambda s: 0 * s if torch.compiler.is_exporting() else s,
    "item": swallowed(lambda s: s.max().item() > 0),
    "numpy": swallowed(lambda s: s.numpy().any()),
    "list": swallowed(lambda s: s.tolist()[0][0] > 0),
    "equal": swallowed(lambda s: not torch.equal(s, 0 * s)),
    "mask": swallowed(lambda s: len(s[s > 0])),
    "bfloat16": lambda s: 400 * (s + 0.001 * s - (1.001 * s).bfloat16()).abs(),
    "integers": lambda s: 3 * (s / 2 - (s / 2).long()),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", OTHER_FUNCTIONS)
def test_a_model_that_differs_from_its_trace_only_in_a_hole_is_not_certified(kind):
    claim = claim_against(OTHER_FUNCTIONS[kind])
    batch = torch.cat([HOLE, X.repeat(BATCH - 1, 1)])
    assert claim.model(batch)[0].argmax() == 1 and not claim.model(X).argmax()
    with contextlib.suppress(bench.NotApplicable):
        assert not CROWN.run(claim).certified


def harmless(s):
    """Work in place, a loop over the batch, and reads of constants."""
    width = int(torch.tensor(s.shape[1:]).prod())
    parts = [part.reshape(len(part), width).contiguous().clone() for part in s.split(20)]
    return torch.cat(parts).mul_(0.1).relu_().clamp_(max=0.5)[:, torch.tensor([2, 0])]


def test_code_that_gives_one_function_in_every_batch_is_certified():
    assert CROWN.run(claim_against(harmless)).certified


def test_a_branch_is_blamed_on_the_input_only_if_it_reads_the_input():
    with pytest.raises(bench.NotApplicable, match="branches on its input"):
        CROWN.run(claim_against(swallowed(lambda s: s.sum() > 0)))
    claim = claim_against(lambda s: s)
    model = Lambda(lambda x, inner: inner(x) if inner.on else x[:, :2], claim.model)
    claim.model.register_buffer("on", torch.tensor(True))
    with pytest.raises(bench.NotApplicable, match="branches on a parameter or buffer"):
        CROWN.run(replace(claim, model=model))


def opaque(function):
    return Lambda(lambda x: torch.from_numpy(function(x).numpy()))


def test_the_lead_must_exceed_the_error_of_a_translation_where_it_adds_up():
    """Each input is a little off, which cancels at a random corner but not at the worst."""
    signs = torch.ones(400)
    signs[::2] = -1

    def line(slope):
        return lambda x: torch.stack([100 + 0 * x[:, 0], 79.96 + slope * (x - 0.5) @ signs], 1)

    x = torch.full((1, 400), 0.5)
    judged, translation = opaque(line(1.003)), Lambda(line(1.0))
    assert judged(x + 0.05 * signs).argmax() == 1
    claim = claim_of(translation, x, Y, LABELS, branches=20)
    assert CROWN.run(claim).certified
    assert not CROWN.run(replace(claim, model=Translated(judged, translation))).certified


def test_a_translated_model_is_certified_with_its_own_margin():
    def answer(x):
        return bench.Output(torch.stack([0.72 - x[:, 0], 0 * x[:, 0]], 1), x[:, 0] - threshold)

    def judged(x):
        return bench.Output(*(torch.from_numpy(part.numpy()) for part in answer(x)))

    found = []
    for threshold in (0.71, 0.73):  # noqa: B007
        loaded = bench.Loaded(name="m", judged=Lambda(judged), searched=Lambda(answer))
        model, _ = with_translation(loaded, X, bench.Domain())
        found.append(bool(CROWN.run(claim_of(model, X, Y, LABELS)).certified))
    assert found == [True, False]
