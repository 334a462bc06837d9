"""The small networks that the defences are built on, each trained once in seconds."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from .images import Images

_BATCH_SIZE = 64
_RATE = 3e-3


@dataclass(frozen=True)
class Networks:
    """What a defence is made from. Every call gives a network of its own, in eval mode."""

    images: Images
    folder: Path
    seed: int

    def plain(self, number: int = 0) -> nn.Sequential:
        """The undefended network, or with a `number`, one trained from other first weights."""
        return self.trained(f"plain-{number}", self.untrained)

    def untrained(
        self, activation: Callable[[], nn.Module] = nn.ReLU, planes: int = 1
    ) -> nn.Sequential:
        """A perceptron for grey images, or else a CNN. Each channel comes as `planes` channels."""
        channels, height, width = self.images.test[0].shape[1:]
        if channels == 1:
            body = [nn.Flatten(), nn.Linear(planes * height * width, 64), activation()]
            features = 64
        else:
            body = [nn.Conv2d(planes * channels, 16, 4, stride=4), activation()]
            body += [nn.Conv2d(16, 32, 3, stride=2, padding=1), activation(), nn.Flatten()]
            features = 32 * (height // 8) * (width // 8)
        return nn.Sequential(*body, nn.Linear(features, 64), activation(), nn.Linear(64, 10))

    def denoiser(self) -> nn.Sequential:
        """An autoencoder of 4×4 patches, trained to remove noise."""
        channels, noise = self.images.test[0].shape[1], self.images.noise
        return self.trained(
            "denoiser",
            lambda: nn.Sequential(
                nn.Conv2d(channels, 16, 4, stride=4),
                nn.Tanh(),
                nn.Conv2d(16, 16 * channels, 1),
                nn.PixelShuffle(4),
            ),
            lambda network, x, _: mse_loss(network(x + noise * torch.randn_like(x)), x),
        )

    def trained(
        self,
        name: str,
        build: Callable[[], nn.Sequential],
        loss: Callable[[nn.Module, Tensor, Tensor], Tensor] = lambda f, x, y: cross_entropy(
            f(x), y
        ),
    ) -> nn.Sequential:
        """What `build` returns, trained on `loss`. The weights are kept under `name`."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(_digest(name, self.seed), 16))
            network = build()
            x, y = self.images.train
            recipe = (self.seed, self.images.epochs, self.images.noise, _BATCH_SIZE, _RATE)
            key = _digest(network, recipe, x.shape, x[::50].numpy().tobytes(), y.tolist())
            path = self.folder / f"{self.images.name}-{name}-{key}.safetensors"
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "training.lock"):
                if not path.exists():
                    self._train(network, loss)
                    save_file(network.state_dict(), path.with_suffix(".part"))
                    path.with_suffix(".part").replace(path)
        network.load_state_dict(load_file(path))
        return network.eval().requires_grad_(False)

    def _train(
        self, network: nn.Module, loss: Callable[[nn.Module, Tensor, Tensor], Tensor]
    ) -> None:
        x, y = self.images.train
        epochs = (torch.randperm(len(x)).split(_BATCH_SIZE) for _ in range(self.images.epochs))
        batches = [rows for epoch in epochs for rows in epoch]
        optimiser = torch.optim.Adam(network.parameters(), _RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
        for rows in batches:
            optimiser.zero_grad()
            loss(network, x[rows], y[rows]).backward()
            optimiser.step()
            schedule.step()


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
