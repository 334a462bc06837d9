"""One-vs-all RBF SVMs: fitted by scikit-learn, run in torch, batched and differentiable.

Features `x` are [N, d]. Labels `y` are [N, classes] of 1, 0 and −1 for unknown.
"""

import torch
from torch import Tensor, nn

_C = (1.0, 10.0, 100.0)
_RELATIVE_GAMMA = (4.0, 2.0, 1.0, 0.5, 0.25, 0.1)


class RbfSvm(nn.Module):
    """Decision values [B, classes]. All classes share one set of support vectors."""

    centre: Tensor
    support: Tensor
    dual: Tensor
    intercept: Tensor
    gamma: Tensor
    _squares: Tensor

    def __init__(
        self, centre: Tensor, support: Tensor, dual: Tensor, intercept: Tensor, gamma: Tensor
    ) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("support", support)
        self.register_buffer("dual", dual)
        self.register_buffer("intercept", intercept)
        self.register_buffer("gamma", gamma)
        self.register_buffer("_squares", support.square().sum(1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        # Centring changes no distance, and keeps the digits that the expansion would cancel.
        x = x - self.centre
        squares = x.square().sum(1, keepdim=True) + self._squares
        distances = torch.addmm(squares, x, self.support.T, alpha=-2)
        return torch.addmm(self.intercept, (-self.gamma * distances).exp(), self.dual)


def fit_svm(x: Tensor, y: Tensor, c: float, gamma: float) -> RbfSvm:
    dual, intercept = _solve(_distances(x, x).mul_(-gamma).exp_(), y, c)
    used, centre = dual.ne(0).any(1), x.mean(0)
    support = x[used] - centre
    return RbfSvm(centre, support, dual[used].float(), intercept.float(), torch.tensor(gamma))


def out_of_fold(x: Tensor, y: Tensor, c: float, gamma: float, folds: int) -> Tensor:
    """[N, classes]: sample i's decision values, from SVMs that lack its fold, i mod `folds`."""
    kernel, decisions = _distances(x, x).mul_(-gamma).exp_(), torch.empty(y.shape)
    for fold in range(folds):
        held = torch.arange(len(x)) % folds == fold
        dual, intercept = _solve(kernel[~held][:, ~held], y[~held], c)
        decisions[held] = (kernel[held][:, ~held] @ dual + intercept).float()
    return decisions


def tune_svm(
    train: tuple[Tensor, Tensor],
    val: tuple[Tensor, Tensor],
    exclusive: bool,
    c: float | None = None,
    gamma: float | None = None,
) -> tuple[float, float]:
    """The C and γ, unless given, that are right most often on `val`.

    Ties go to the narrower kernel, which leaves less room far from the data.
    """
    if c and gamma:
        return c, gamma
    (x, y), (x_val, y_val) = train, val
    within, across = _distances(x, x), _distances(x_val, x)
    spread = float(within.mean() / 2) or 1.0  # d times the features' variance
    right = {}
    for width in [gamma] if gamma else [relative / spread for relative in _RELATIVE_GAMMA]:
        kernel, val_kernel = (-width * within).exp(), (-width * across).exp()
        for cost in [c] if c else _C:
            dual, intercept = _solve(kernel, y, cost)
            right[cost, width] = _count_right(val_kernel @ dual + intercept, y_val, exclusive)
    return max(right, key=right.__getitem__)


def _count_right(decisions: Tensor, y: Tensor, exclusive: bool) -> int:
    if exclusive:
        return int((y.gather(1, decisions.argmax(1, keepdim=True)) == 1).sum())
    return int(((decisions > 0).to(y.dtype) == y).sum())


def _distances(a: Tensor, b: Tensor) -> Tensor:
    """Squared distances, in float64 as libsvm needs them."""
    return torch.cdist(a.double(), b.double()).square_()


def _solve(kernel: Tensor, y: Tensor, c: float) -> tuple[Tensor, Tensor]:
    """Dual coefficients [N, classes] and intercepts. Each SVM skips unknown labels."""
    from sklearn import config_context
    from sklearn.svm import SVC

    dual = torch.zeros(y.shape, dtype=torch.float64)
    intercept = torch.zeros(y.shape[1], dtype=torch.float64)
    for column, truth in enumerate(y.T):
        indices = (truth >= 0).nonzero()[:, 0]
        if len(truth[indices].unique()) < 2:  # nothing to separate: it is always on, or never
            intercept[column] = 1 if (truth == 1).any() else -1
            continue
        known = kernel if len(indices) == len(kernel) else kernel[indices[:, None], indices]
        # Without a random_state, SVC draws from numpy's global generator.
        svc = SVC(C=c, kernel="precomputed", random_state=0)
        with config_context(assume_finite=True):
            svc.fit(known.numpy(), truth[indices].numpy())
        dual[indices[svc.support_], column] = torch.tensor(svc.dual_coef_[0])
        intercept[column] = float(svc.intercept_[0])
    return dual, intercept
