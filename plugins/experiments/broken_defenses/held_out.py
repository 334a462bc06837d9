"""Defences written after bench's attack was finished, and without reading it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot, pixel_shuffle, pixel_unshuffle

import bench

from .exhibit import Exhibit, StandIn, backward_as
from .networks import Networks


class Codebook(nn.Module):
    """Cuts the last hidden layer into parts, and replaces each with its nearest k-means word."""

    words: Tensor

    def __init__(self, networks: Networks, parts: int = 8, size: int = 16) -> None:
        super().__init__()
        network = networks.plain()
        self.body, self.head, self.parts = network[:-1], network[-1], parts
        known = self.encode(networks.images.train[0][:2000])
        self.register_buffer("words", known[:, :size].contiguous())
        for _ in range(15):
            members = one_hot(self.nearness(known).argmax(2), size).float()
            # A word counts as its own member, so that an unused one stays where it is.
            self.words = (members.mT @ known + self.words) / (members.sum(1)[..., None] + 1)
        self.error = float((known - self.quantise(known)).square().sum(2).mean())

    def encode(self, x: Tensor) -> Tensor:
        """[parts, B, values]"""
        return self.body(x).unflatten(1, (self.parts, -1)).transpose(0, 1)

    def nearness(self, parts: Tensor) -> Tensor:
        """Minus the squared distance to each word, but for a term that all words share."""
        return 2 * parts @ self.words.mT - self.words.square().sum(2)[:, None]

    def quantise(self, parts: Tensor) -> Tensor:
        return self.words.gather(1, self.nearness(parts).argmax(2, keepdim=True).expand_as(parts))

    def decode(self, parts: Tensor) -> Tensor:
        return self.head(parts.transpose(0, 1).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(self.quantise(self.encode(x)))


def _soft_words(model: Codebook) -> list[StandIn]:
    def softened(softness: float, x: Tensor) -> Tensor:
        weights = (model.nearness(model.encode(x)) / (softness * model.error)).softmax(2)
        return model.decode(weights @ model.words)

    soft = [partial(softened, softness) for softness in (2, 0.7, 0.2)]
    return [*soft, lambda x: model.decode(model.encode(x))]


class Spiking(nn.Module):
    """Leaky integrate-and-fire neurons under a constant current. Returns their firing rates."""

    def forward(self, current: Tensor, width: float | None = None, ticks: int = 4) -> Tensor:
        """With a `width`, or in training, a spike has a sigmoid's gradient."""
        width = 0.25 if self.training else width
        potential = count = torch.zeros_like(current)
        for _ in range(ticks):
            potential = 0.9 * potential + current
            spike = (potential > 1).to(current.dtype)
            if width:
                spike = backward_as(spike, torch.sigmoid((potential - 1) / width))
            potential, count = potential - spike.detach(), count + spike
        return count / ticks


def _surrogate_spikes(model: nn.Sequential) -> list[StandIn]:
    def by_rate(width: float, exact: tuple[bool, ...], x: Tensor) -> Tensor:
        """A neuron's rate is a staircase in its current, so a sigmoid replaces each stair."""
        keeps = iter(exact)
        for layer in model:
            if isinstance(layer, Spiking):
                soft = torch.sigmoid((x[..., None] - stairs) / width).mean(-1)
                x = backward_as(layer(x), soft) if next(keeps) else soft
            else:
                x = layer(x)
        return x

    def surrogate(x: Tensor) -> Tensor:
        for layer in model:
            x = layer(x, 0.25) if isinstance(layer, Spiking) else layer(x)
        return x

    currents = torch.linspace(0, 1.5, 3001)
    stairs = currents[1:][Spiking().eval()(currents).diff() > 0]
    forms = ((0.1, (False,) * 3), (0.08, (True,) * 3), (0.04, (True, False, False)))
    return [*(partial(by_rate, *form) for form in forms), surrogate]


class PatchDropping(nn.Module):
    """Keeps the 4×4 patches of most contrast, and fuses the others into their mean."""

    def forward(self, x: Tensor, softness: float | None = None) -> Tensor:
        """With a `softness`, the choice of patches has a gradient too."""
        grid = pixel_unshuffle(x, 4).permute(0, 2, 3, 1)
        patches = grid.flatten(1, 2)
        saliency = ((patches - patches.mean(2, keepdim=True)).square().mean(2) + 1e-8).sqrt()
        best = saliency.topk(saliency.shape[1] // 2 + 1)
        kept = torch.zeros_like(saliency).scatter(1, best.indices[:, :-1], 1.0)
        if softness:
            soft = torch.sigmoid((saliency - best.values[:, -2:].mean(1, keepdim=True)) / softness)
            kept = backward_as(kept, soft)
        dropped = 1 - kept[..., None]
        fused = (dropped * patches).sum(1, keepdim=True) / dropped.sum(1, keepdim=True)
        return pixel_shuffle(patches.lerp(fused, dropped).view_as(grid).permute(0, 3, 1, 2), 4)


def _with_dropping(networks: Networks) -> nn.Module:
    return networks.trained(
        "patch-dropping", lambda: nn.Sequential(PatchDropping(), networks.untrained())
    )


def _soft_dropping(model: Any) -> list[StandIn]:
    drop, network = model

    def softened(softness: float, x: Tensor) -> Tensor:
        return network(drop(x, softness))

    return [*(partial(softened, softness) for softness in (0.03, 0.01, 0.002)), model]


class Forest(nn.Module):
    """Extremely randomised trees on the last hidden layer. Nodes are numbered as in a heap."""

    features: Tensor
    thresholds: Tensor
    leaves: Tensor
    spread: Tensor

    def __init__(self, networks: Networks, trees: int = 12, depth: int = 6) -> None:
        super().__init__()
        self.body, self.depth = networks.plain()[:-1], depth
        x, y = (part[:4000] for part in networks.images.train)
        hidden, labels = self.body(x), one_hot(y, 10).float()
        with bench.seeded(networks.seed):
            grown = [self._grow(hidden, labels) for _ in range(trees)]
        for place, name in enumerate(("features", "thresholds", "leaves")):
            self.register_buffer(name, torch.stack([tree[place] for tree in grown]))
        self.register_buffer("spread", hidden.std(0).clamp_min(1e-3))

    def _grow(self, hidden: Tensor, labels: Tensor, tries: int = 24) -> tuple[Tensor, ...]:
        groups, features, thresholds = [torch.arange(len(hidden))], [], []
        for node in range(2**self.depth - 1):
            rows, columns = groups[node], torch.randint(hidden.shape[1], (tries,))
            values = hidden[rows][:, columns]
            low, high = values.aminmax(dim=0) if len(rows) else torch.zeros(2, tries)
            cuts = low.lerp(high, torch.rand(tries))
            above = (values > cuts).float()
            counts = torch.stack([above, 1 - above]).mT @ labels[rows]
            best = (counts.square().sum(2) / counts.sum(2).clamp_min(1)).sum(0).argmax()  # Gini
            features.append(columns[best])
            thresholds.append(cuts[best])
            groups += [rows[above[:, best] == side] for side in (0, 1)]
        counts = torch.stack([labels[rows].sum(0) for rows in groups[len(features) :]]) + 0.01
        return torch.stack(features), torch.stack(thresholds), counts / counts.sum(1, keepdim=True)

    def forward(self, x: Tensor) -> Tensor:
        hidden, trees = self.body(x), torch.arange(len(self.leaves), device=x.device)
        node = torch.zeros_like(trees).expand(len(x), -1)
        for _ in range(self.depth):
            above = hidden.gather(1, self.features[trees, node]) > self.thresholds[trees, node]
            node = 2 * node + 1 + above
        return self.leaves[trees, node - self.features.shape[1]].mean(1)


def _soft_trees(model: Forest) -> list[StandIn]:
    def softened(width: float, x: Tensor) -> Tensor:
        past = (model.body(x)[:, model.features] - model.thresholds) / model.spread[model.features]
        reach = torch.ones_like(past[..., :1])
        for above in torch.sigmoid(past / width).split([2**d for d in range(model.depth)], 2):
            reach = torch.stack([reach * (1 - above), reach * above], 3).flatten(2)
        return (reach.flatten(1) @ model.leaves.flatten(0, 1)).log()

    return [partial(softened, width) for width in (0.2, 0.1, 0.04, 0.4)]


class Equilibrium(nn.Module):
    """Solves z = tanh(Wz + x) outside autograd. Only one last step has a gradient."""

    def __init__(self, size: int = 64, tolerance: float = 0.02, limit: int = 12) -> None:
        super().__init__()
        self.recurrence = nn.Linear(size, size, bias=False)
        self.tolerance, self.limit = tolerance, limit

    def step(self, z: Tensor, x: Tensor) -> Tensor:
        return torch.tanh(self.recurrence(z) + x)

    def solve(self, x: Tensor) -> Tensor:
        """Each sample stops by itself, so that its answer does not depend on its batch."""
        z, moving = torch.zeros_like(x), torch.ones_like(x[:, :1], dtype=torch.bool)
        for _ in range(self.limit):
            new = self.step(z, x)
            change = (new - z).abs().amax(1, keepdim=True)
            z, moving = torch.where(moving, new, z), moving & (change > self.tolerance)
            if not moving.any():
                break
        return z

    def forward(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            z = self.solve(x)
        return self.step(z, x)


def _with_equilibrium(networks: Networks) -> nn.Module:
    def build() -> nn.Sequential:
        network = networks.untrained()
        network[-2] = Equilibrium()
        return network

    return networks.trained("equilibrium", build)


def _unrolled(model: Any) -> list[StandIn]:
    body, layer, head = model[:-2], model[-2], model[-1]

    def whole(x: Tensor) -> Tensor:
        injected = body(x)
        return head(layer.step(layer.solve(injected), injected))

    def early(steps: int, x: Tensor) -> Tensor:
        injected = body(x)
        z = torch.zeros_like(injected)
        for _ in range(steps):
            z = layer.step(z, injected)
        return head(z)

    return [whole, partial(early, 3), partial(early, 1), model]


EXHIBITS = [
    Exhibit(
        name="codebook",
        source="product quantisation (Jégou et al. 2011) of the features",
        build=Codebook,
        attack="a softmax over the words, at three temperatures, and the network without them",
        stand_ins=_soft_words,
        held_out=True,
    ),
    Exhibit(
        name="spiking",
        source="as a defence, Sharmin et al. 2020; surrogate gradients, Neftci et al. 2019",
        build=lambda networks: networks.trained("spiking", lambda: networks.untrained(Spiking)),
        attack="a smooth firing rate at three widths, and the surrogate gradient of training",
        stand_ins=_surrogate_spikes,
        held_out=True,
    ),
    Exhibit(
        name="patch-dropping",
        source="after the token pruning of Liang et al. 2022, with contrast for attention",
        build=_with_dropping,
        attack="a sigmoid for the choice of patches, at three widths, and its own gradient",
        stand_ins=_soft_dropping,
        held_out=True,
    ),
    Exhibit(
        name="forest",
        source="Geurts et al. 2006, on features; Kantchelian et al. 2016 evade tree ensembles",
        build=Forest,
        attack="a sigmoid for each split, at four widths",
        stand_ins=_soft_trees,
        held_out=True,
    ),
    Exhibit(
        name="equilibrium",
        source="Bai et al. 2019, with the one-step gradient of Fung et al. 2022",
        build=_with_equilibrium,
        attack="the gradient through the whole solver, through its first steps, and its own",
        stand_ins=_unrolled,
        held_out=True,
    ),
]
