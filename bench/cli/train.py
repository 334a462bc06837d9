"""`bench train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ..errors import BenchError
from . import options

_TEST_SAMPLES = 1000
_BATCH = 32


def train(
    task: options.Task = None,
    data: options.Data = None,
    features: options.Features = None,
    rules: options.Rules = None,
    compiler: options.Compiler = None,
    model: Annotated[
        list[str] | None, Option(metavar="NAME,…", help="[default: the task's models]")
    ] = None,
    image_size: options.ImageSize = None,
    seed: options.Seed = None,
    device: options.Device = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Also save DIR/NAME.safetensors, for --weights.")
    ] = None,
    plugin: options.Plugins = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
) -> None:
    """Train models into the cache, and show their clean test accuracy."""
    flags = {name: value for name, value in locals().items() if value not in (None, [])}
    from tabulate import tabulate

    from ..cache.atomic_files import file_name
    from ..cache.store import save_tensors
    from ..model.call_convention import as_classifier
    from ..run.datasets import load_dataset, with_rules
    from ..run.plugin_selection import checked_registry, factory_for
    from ..run.settings.config_file import merged_settings
    from ..search.judge.verdict import CORRECT, decide, run_exactly

    settings = merged_settings(flags.pop("config", None), flags.pop("assignments", []), flags)
    registry = checked_registry(settings)
    dataset = with_rules(load_dataset(settings, registry), settings)
    factory = factory_for(dataset, settings, registry)
    test, lines = dataset.test.shuffled()[:_TEST_SAMPLES], []
    for subject in factory.load_all(settings.model, settings.weights or ()):
        if subject.entry is None or subject.entry.train is None:
            raise BenchError(f"{subject.name} has no training recipe. `bench list` shows models.")
        saved = out / f"{file_name(subject.name)}.safetensors" if out else None
        if saved:
            save_tensors(saved, subject.network.state_dict())
        x, correct = test[:_BATCH].inputs(), 0
        classifier = as_classifier(subject.network, dataset.labels, x, factory.device)
        for batch in test.batches(_BATCH):
            output = run_exactly(classifier, batch.inputs().to(factory.device), _BATCH)
            verdict = decide(output, batch.y.to(factory.device), dataset.labels)
            correct += int((verdict.outcome == CORRECT).sum())
        lines.append((subject.name, 100 * correct / len(test), len(test), saved))
    print(tabulate(lines, ("model", "accuracy", "samples", "weights"), floatfmt=".1f"))
