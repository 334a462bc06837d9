"""The second step of a job: settles how the models take the data, and so the threat model."""

from dataclasses import dataclass, replace

from ..cache.dependencies import files_in, watching
from ..data.dataset import Dataset
from ..system.model_factory import LoadedModel
from ..threat.threat_model import ThreatModel
from .binding.channels import require_channel_axis
from .binding.signatures import bind
from .datasets import with_rules
from .model_loading import Models
from .settings.settings import Settings
from .threat_settings import threat_model, with_target, without_target_class


@dataclass(frozen=True)
class Binding:
    models: Models
    """Each with its signature. Their factory holds the samples to attack, and the rules."""
    threat: ThreatModel
    unbound: list[LoadedModel]
    """The tested models as their loaders gave them."""
    all_samples: Dataset
    """With those of a target class."""


def bind_data(models: Models, dataset: Dataset, threat: ThreatModel, settings: Settings) -> Binding:
    """The models may change the data's layout and classes, and so the ball and the rules."""
    factory = models.factory
    with watching() as read:
        bound, tested, surrogate = bind(
            dataset, models.tested, models.surrogate, settings, factory.device
        )
    if bound.domain != dataset.domain:
        threat = threat_model(bound, settings, factory.registry, threat.radii)
    require_channel_axis(bound, threat.whole)
    attacked = without_target_class(with_rules(bound, settings), settings)
    threat = with_target(threat, attacked, settings)
    factory = replace(factory, dataset=attacked, read_at_first=tuple(files_in(read)))
    if threat.radii and threat.whole.moves_inputs:
        factory = replace(factory, ball=threat.ball(max(threat.radii)))
    return Binding(Models(factory, tested, surrogate), threat, models.tested, bound)
