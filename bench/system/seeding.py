"""Running other people's code on seeded global generators, without disturbing the user's."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, device: torch.device | str = "cpu") -> Iterator[None]:
    """Inside, torch's generators for the CPU and `device` start from `seed`. They are restored."""
    device = torch.device(device)
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """The same for Python's and numpy's generators too, and for the current GPU."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with seeded(seed, "cuda" if torch.cuda.is_initialized() else "cpu"):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
