"""`--seed 0,1,2`: a run for each seed on the same samples, and their comparison."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..data.dataset import Dataset
from ..evidence.manifest import Manifest
from ..plugin.registry import Registry
from ..report.repeats import Repeats, write_comparison
from ..report.result import Result
from ..runtime.progress import say, warn
from ..runtime.seeding import seeded
from ..storage.run_folder import Recheck, RunFolder, default_paths
from ..storage.seeds_folder import SeedsFolder
from . import runner
from .settings.settings import Settings


def at_seed(settings: Settings, seed: int) -> Settings:
    return settings.model_copy(update={"seed": (seed,)})


def run_seeds(
    settings: Settings,
    registry: Registry,
    dataset: Dataset,
    model: Any = None,
    surrogate: Any = None,
    scratch: Path | None = None,
) -> Repeats:
    """The arguments are those of `runner.run`."""
    seeds, out = sorted(settings.seed), scratch or settings.out
    parent = SeedsFolder(out) if out else None
    if parent:
        parent.refuse_if_taken()
    runs: dict[int, Result] = {}
    with ExitStack() as held:

        def place(manifest: Manifest, recheck: Recheck) -> RunFolder:
            nonlocal parent
            parent = parent or _default_folder(seeds, manifest, recheck)
            folder = parent.of(manifest.protocol["seed"])
            # A run that is about to be refused leaves the earlier comparison as it is.
            if not runs and (settings.overwrite or not folder.conflict(manifest, recheck)):
                held.enter_context(parent.claimed(seeds))
            return folder

        for number, seed in enumerate(seeds, 1):
            if not settings.quiet:
                say(f"Seed {seed} ({number} of {len(seeds)})")
            with seeded(seed):
                own = at_seed(settings, seed)
                runs[seed] = runner.run(
                    own, registry, dataset, model, surrogate, scratch, place=place
                )
        assert parent is not None
        parent.finish(seeds)
        repeats = Repeats(runs, parent.path)
        if not scratch:
            write_comparison(repeats)
    if others := [f"seed-{seed}" for seed in parent.stored_seeds() if seed not in seeds]:
        warn(f"{parent.path} also holds {', '.join(others)}, which the comparison leaves out.")
    return repeats


def _default_folder(seeds: Sequence[int], manifest: Manifest, recheck: Recheck) -> SeedsFolder:
    """The first that is new, or that holds this command's runs and no others."""

    def fits(folder: SeedsFolder) -> bool:
        stored = folder.stored_seeds()
        if not folder.exists or stored[:1] != [seeds[0]] or not {*stored} <= {*seeds}:
            return not folder.path.exists()
        return not folder.of(seeds[0]).conflict(manifest, recheck)

    folder = next(filter(fits, map(SeedsFolder, default_paths(manifest.protocol["task"]))))
    folder.refuse_if_taken()
    return folder
