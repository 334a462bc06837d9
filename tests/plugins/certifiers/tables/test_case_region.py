"""Cases and their regions, against every row of a grid that the judge admits."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from random_tables import every_row, random_table

import bench
from bench.data.float64_values import Originals, distinct_codes
from bench.data.tabular.feature import Feature
from bench.data.tabular.to_frame import FrameForm
from bench_plugins.certifiers.crown.tables.case_region import CaseRegion, completed
from bench_plugins.certifiers.crown.tables.cases import Neighbourhood

RADII = {"linf": (0.34, 1), "l2": (0.5, 1.5), "l1": (0.75, 2.25), "l0": (1, 3)}
ROUNDING = 1e-9


def admitted(domain, rows, x, norm, eps):
    ball = bench.TableBall.around(bench.Ball.of(norm, eps), domain)
    x = x.expand_as(rows)
    return rows[domain.admits(rows, x) & ball.contains(ball.origin_of(rows), ball.origin_of(x))]


def functions(domain, random):
    widths = torch.tensor(domain.bounds, dtype=torch.float64).diff()[:, 0]
    draws = torch.randn(8, len(widths), generator=random, dtype=torch.float64)
    return draws.where(draws.abs() > 0.2, 0) / widths


@pytest.mark.parametrize("seed", [0, 1, 2, 19])
@pytest.mark.parametrize("norm", RADII)
def test_a_case_keeps_its_rows_and_its_bounds_hold_on_them(norm, seed):
    """Each case is a random part of the one before, and assumes one more inequality."""
    domain, random = random_table(20 + seed), torch.Generator().manual_seed(seed)
    relations, every = domain.relations, every_row(domain)
    for eps in RADII[norm]:
        x = every[torch.randint(len(every), (), generator=random)]
        rows, around = admitted(domain, every, x, norm, eps), Neighbourhood(domain, norm, x, eps)
        case, values = around.whole(), domain.values(rows)
        aim = values[torch.randint(len(rows), (), generator=random)]
        holding = (~relations.failing(aim)).nonzero()[:, 0].tolist()
        for feature in torch.randperm(len(aim), generator=random).tolist():
            within = (values == values.clamp(case.low, case.high)).all(1)
            within &= ~relations.failing(values)[:, case.assumed].any(1)
            case = around.narrowed(case)
            assert (values == values.clamp(case.low, case.high))[within].all()

            region = completed(CaseRegion(around, case), domain, case)
            a, own = functions(domain, random), rows[within].double()
            least, sums = region.least(a), a @ own.T
            assert (least.value <= sums.amin(1) + ROUNDING).all()
            assert (own == own.clamp(region.low, region.high)).all()

            room, others = sums.median(1).values - least.value + ROUNDING, functions(domain, random)
            fall, rise = region.ranges(others[None], least, room)
            moves = (own @ others.T - (least.point @ others.T)[:, None]).transpose(0, 1)
            near = (sums <= (least.value + room)[:, None]).T
            assert ((moves <= rise + 1e-7) & (moves >= -fall - 1e-7))[near].all()

            parts = around.split(case, feature, aim[feature] - feature % 2 * 1e-3)
            case = next(part for part in parts if aim[feature] <= part.high[feature])
            if holding:
                case = replace(case, assumed=(*case.assumed, holding.pop()))


@pytest.mark.parametrize("norm", RADII)
def test_on_categories_and_flags_the_minimum_is_exact(norm):
    domain = random_table(1, real=False)
    still = tuple(replace(f, may="stay") if f.name == "count" else f for f in domain.features)
    domain = replace(domain, features=still, stated=())
    every, a = every_row(domain), functions(domain, torch.Generator().manual_seed(0))
    for eps in RADII[norm]:
        around = Neighbourhood(domain, norm, every[77], eps)
        least = CaseRegion(around, around.narrowed(around.whole())).least(a)
        exact = (a @ admitted(domain, every, every[77], norm, eps).double().T).amin(1)
        assert torch.allclose(least.value, exact) and torch.allclose(
            (a * least.point).sum(1), exact
        )


@pytest.mark.parametrize("first", [1.0, -1.0])
def test_a_region_holds_the_users_own_value_where_its_input_is_far_from_it(first):
    """Float32 has one number for all these values, so their inputs are spread over many."""
    exact = np.stack([np.full(400, 0.1), first + 1e-11 * np.arange(400)], 1)
    codes = np.stack([distinct_codes(column, -1000, 1000) for column in exact.T], 1)
    features = Feature("a", "real", (-1000, 1000)), Feature("b", "real", (-1000, 1000), "stay")
    form = FrameForm(originals=Originals.of(codes, exact))
    domain, x = bench.TableDomain(features=features, form=form), torch.from_numpy(codes[-1:])
    own = float(domain.frame(x).b[0])
    assert own == exact[-1, 1] and float(x[0, 1]) > own + 1e-5
    around = Neighbourhood(domain, "l2", x[0], 0.1)
    case = around.narrowed(around.whole())
    region = completed(CaseRegion(around, case), domain, case)
    least = float(region.least(torch.tensor([[0.0, 1.0]], dtype=torch.float64)).value)
    assert own - 1e-6 < least <= own and region.low[1] <= own
