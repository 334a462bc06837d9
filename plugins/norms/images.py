"""What the norms that change whole images ask of the inputs."""

from torch import Tensor

import bench


def require_images(ball: bench.Ball, x: Tensor) -> None:
    """Refuses vectors, signals and volumes."""
    if x.ndim not in (3, 4) or min(ball.domain.as_image(x).shape[2:]) < 2:
        raise bench.BenchError(
            f"--norm {ball.norm} changes images, and inputs of shape {tuple(x.shape[1:])} are "
            "none. Give them a height and a width, as in (3, 32, 32), and flatten them inside the "
            "model if it needs that. Or choose another --norm."
        )
