"""`worst-case` in `pose` against a fine grid: python benchmarks/poses.py [CASE …]"""

import sys

import torch
from cases import load_case
from torch import Tensor, nn

import bench
from bench_plugins.norms.pose import PoseBall, PoseParams

SAMPLES = 200
CASES = {
    "digits": ("digits-l2", PoseParams(degrees=10, pixels=0.3)),
    "mnist": ("wong-linf", PoseParams(degrees=15, pixels=2)),
    "cifar10": ("resnet2b-linf", PoseParams(degrees=10, pixels=2)),
}
GRID = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in (31, 21, 21)))


class WithoutGradient(nn.Module):
    def __init__(self, model: nn.Module, labels_only: bool) -> None:
        super().__init__()
        self.model, self.labels_only = model, labels_only

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        scores = self.model(x)
        return 2.0 * (scores == scores.amax(1, keepdim=True)) - 1 if self.labels_only else scores


@torch.no_grad()
def holds_on_grid(model: nn.Module, x: Tensor, y: Tensor, params: PoseParams) -> bool:
    ball = PoseBall(1.0, params=params)
    shuffled = GRID[torch.randperm(len(GRID), generator=torch.Generator().manual_seed(0))]
    return all(
        (model(ball.inputs(points, x.expand(len(points), *x.shape))).argmax(1) == y).all()
        for points in shuffled.split(256)
    )


def compare(name: str) -> None:
    source, params = CASES[name]
    case = load_case(source, SAMPLES)
    model = case.model.eval()
    pairs = zip(case.x, case.y, strict=True)
    grid = torch.tensor([holds_on_grid(model, x, y, params) for x, y in pairs])
    print(f"{name}, {params}: the grid leaves {100 * grid.float().mean():.1f}%", flush=True)
    ways = {
        "gradients": model,
        "scores": WithoutGradient(model, labels_only=False),
        "labels": WithoutGradient(model, labels_only=True),
    }
    for way, given in ways.items():
        settings = {"norm": "pose", "params": {"pose": params.model_dump()}, "quiet": True}
        result = bench.evaluate(given, case.x, case.y, attack="worst-case", **settings)
        clean, worst = result.summary.itertuples()
        missed = int((torch.tensor(result.samples["correct_at_1"]).bool() & ~grid).sum())
        print(
            f"  from {way}: {worst.accuracy:.1f}% of a clean {clean.accuracy:.1f}%, {missed} of "
            f"the grid's evasions missed, {worst.forward / SAMPLES:,.0f} passes a sample, "
            f"{worst.seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    for chosen in sys.argv[1:] or CASES:
        compare(chosen)
