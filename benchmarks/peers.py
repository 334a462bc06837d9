"""The other libraries' attacks, with equal budgets. Each returns its adversarial inputs."""

import time

import torch
from cases import Case
from torch import Tensor, nn

STEPS, TARGETS, QUERIES = 100, 9, 5000


class Counting(nn.Module):
    """Counts the samples that pass through a model, as bench counts its own."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.forward_passes, self.backward_passes = model, 0, 0

    def forward(self, x: Tensor) -> Tensor:
        self.forward_passes += len(x)
        scores = self.model(x)
        if scores.requires_grad:
            scores.register_hook(self._count_backward)
        return scores

    def _count_backward(self, gradient: Tensor) -> None:
        self.backward_passes += len(gradient)


def best_batch_size(case: Case) -> int:
    """The size at which short runs of the reference's APGD and Square are fastest."""
    from pyautoattack import AutoAttack

    def seconds(size: int) -> float:
        short = AutoAttack(
            case.model, attacks=["apgd-ce", "square"], norm=case.norm.capitalize(), eps=case.eps,
            seed=0, version="custom", device=case.x.device,
        )  # fmt: skip
        short.apgd.n_restarts, short.apgd.n_iter, short.square.n_queries = 1, 4, 12
        started = time.process_time()
        for start in range(0, len(case.x), size):
            x, y = case.x[start : start + size], case.y[start : start + size]
            short.apgd.perturb(x, y)
            short.square.perturb(x, y)
        return time.process_time() - started

    seconds(len(case.x))  # warms the kernels up
    return min(sorted({min(size, len(case.x)) for size in (50, 100, 250, 500)}), key=seconds)


def reference(case: Case, attack: str, batch_size: int) -> Tensor:
    from pyautoattack import AutoAttack

    threat = {"norm": case.norm.capitalize(), "eps": case.eps, "seed": 0, "device": case.x.device}
    if attack == "worst-case":
        ensemble = AutoAttack(
            case.model, version="rand" if case.randomised else "standard", **threat
        )
    else:
        ensemble = AutoAttack(case.model, attacks=[attack], version="custom", **threat)
        ensemble.apgd.n_restarts = ensemble.apgd_targeted.n_restarts = ensemble.fab.n_restarts = 1
    return ensemble.run_standard_evaluation(case.x, case.y, batch_size=batch_size)[0]


def torchattacks(case: Case, attack: str, batch_size: int) -> Tensor:
    import torchattacks as library

    threat = {"norm": case.norm.capitalize(), "eps": case.eps, "seed": 0}
    targeted = threat | {"steps": STEPS, "n_classes": TARGETS + 1}
    run = {
        "apgd-ce": lambda: library.APGD(case.model, steps=STEPS, loss="ce", **threat),
        "apgd-t": lambda: library.APGDT(case.model, **targeted),
        "fab-t": lambda: library.FAB(case.model, multi_targeted=True, **targeted),
        "square": lambda: library.Square(
            case.model, n_queries=QUERIES, resc_schedule=False, **threat
        ),
    }[attack]()
    return torch.cat(list(map(run, case.x.split(batch_size), case.y.split(batch_size))))


def art(case: Case, attack: str, batch_size: int) -> Tensor:
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

    estimator = PyTorchClassifier(
        case.model, nn.CrossEntropyLoss(), case.x.shape[1:], case.model(case.x[:1]).shape[1],
        clip_values=(0, 1), device_type="gpu" if case.x.is_cuda else "cpu",
    )  # fmt: skip
    threat = {"norm": 2 if case.norm == "l2" else "inf", "eps": case.eps}
    threat |= {"batch_size": batch_size, "verbose": False}
    if attack == "square":
        run = evasion.SquareAttack(estimator, max_iter=QUERIES, nb_restarts=1, **threat)
    else:
        run = evasion.AutoProjectedGradientDescent(
            estimator, eps_step=2 * case.eps, max_iter=STEPS, nb_random_init=1,
            loss_type="cross_entropy", **threat,
        )  # fmt: skip
    return torch.from_numpy(run.generate(case.x.cpu().numpy(), case.y.cpu().numpy())).to(case.x)


PEERS = {"reference": reference, "torchattacks": torchattacks, "art": art}
