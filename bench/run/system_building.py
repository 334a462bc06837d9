"""The third step of a job: fits the defences, probes each system and checks how it is read."""

from ..evidence.manifest import NO_DEFENSE
from ..runtime.cores import is_light, threads_for
from ..runtime.precision import full_precision
from ..system.systems import Systems, fit_systems
from .binding.batch_size import with_stated_batch
from .binding.better_readings import refuse_better_readings
from .data_binding import Binding
from .datasets import task_name
from .plugin_selection import Plugins
from .settings.settings import Settings


def build_systems(
    binding: Binding, plugins: Plugins, threats: dict[str, list[str]], settings: Settings
) -> Systems:
    """`threats` has those of each attack, which decide what is worth preparing."""
    models, factory = binding.models, binding.models.factory
    transfer = any("transfer" in its for its in threats.values())
    thorough = any(one.thorough and "white-box" in threats[one.name] for one, _ in plugins.attacks)
    required = [name.lower().partition("@")[0] for name in settings.defense]
    of_a_task = task_name(settings, factory.registry) != "data"
    with full_precision(factory.device), threads_for(_all_light(binding)):
        systems = fit_systems(
            factory, models.tested, plugins.defenses, required, models.surrogate, transfer, thorough
        )
        for model in binding.unbound:
            plain = systems.by_name[f"{model.name}/{NO_DEFENSE}"]
            refuse_better_readings(model, plain, binding.all_samples, of_a_task, factory.device)
    return with_stated_batch(systems, settings.batch_size)


def _all_light(binding: Binding) -> bool:
    shape = binding.all_samples.test[:1].inputs().shape[1:]
    loaded = (model.loaded for model in binding.models.tested)
    return all(is_light(m.judged if m.searched is None else m.searched, shape) for m in loaded)
