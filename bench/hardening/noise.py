"""Training for a `Vote`: one σ for the training noise and for the defence, whichever gives it."""

from typing import Any

from ..data.dataset import Dataset
from ..errors import BenchError
from ..plugin.entries import Defense
from ..plugin.registry import Registry, parameters
from ..run.settings.settings import Settings, validated
from ..run.threat_settings import radii_of
from ..training.hardening.recipe import Recipe


def settle_noise(
    settings: Settings, flags: dict[str, Any], registry: Registry, dataset: Dataset
) -> tuple[Settings, Recipe, str]:
    """The settings and the recipe with that σ, and the name of the vote to train for, if any."""
    votes = _votes(settings, registry)
    recipe = validated(Recipe, {"method": "noise"} | flags if votes else flags)
    if not votes or recipe.method != "noise":
        return settings, recipe, ""
    if len(votes) > 1:
        raise BenchError(f"Hardening trains for one vote. Leave out --defense {votes[1].name}.")
    if recipe.max_clean_drop is not None:
        raise BenchError(
            "--max-clean-drop is about the model without noise, which a vote never runs. Leave it "
            "out, and give a smaller --sigma for a higher clean accuracy."
        )
    vote = votes[0]
    stated = getattr(parameters(vote, dataset.params, settings.params), vote.noise)
    sigma = stated or recipe.sigma or _for_the_radius(settings, registry, dataset)
    own = settings.params.get(vote.name, {}) | {vote.noise: sigma}
    settings = settings.model_copy(update={"params": settings.params | {vote.name: own}})
    return settings, recipe.model_copy(update={"sigma": recipe.sigma or sigma}), vote.name


def is_only_a_vote(settings: Settings, registry: Registry) -> bool:
    return len(settings.defense) == len(_votes(settings, registry))


def _votes(settings: Settings, registry: Registry) -> list[Defense]:
    named = (registry.defenses.get(name) for name in settings.defense if name in registry.defenses)
    return list({defense.name: defense for defense in named if defense.noise}.values())


def _for_the_radius(settings: Settings, registry: Registry, dataset: Dataset) -> float:
    """A vote certifies most samples to about twice σ in L2."""
    eps = max(radii_of(dataset, settings, registry, ()), default=0)
    if (settings.norm or dataset.norm) != "l2" or not eps:
        raise BenchError("Only an ε in L2 says how large the noise should be. Give --sigma.")
    return eps / 2
