"""From a job of one model to its training run. What cannot be hardened is refused here."""

import copy
from dataclasses import asdict

from torch import Tensor

from ..cache.code_hash import code_digest
from ..cache.data_hash import digest
from ..data.dataset import Dataset
from ..data.labels import UNKNOWN, Labels
from ..data.split import Split
from ..errors import BenchError
from ..evidence.manifest import NO_DEFENSE
from ..model.call_convention import as_classifier
from ..model.classifier import Classifier
from ..plugin.bound_search import bind_search
from ..plugin.registry import parameters
from ..run.job import Job
from ..run.settings.settings import Settings
from ..runtime.precision import full_precision
from ..runtime.progress import say, warn
from ..runtime.seeding import seeded
from ..search.problem import Search
from ..system.system import System
from ..training.hardening.accuracy import outputs_on
from ..training.hardening.adversary import Adversary
from ..training.hardening.defaults import Schedule, schedule_for
from ..training.hardening.fine_tuning import FineTuning
from ..training.hardening.losses import Losses, pseudo_labelled
from ..training.hardening.recipe import Recipe
from ..training.semi_supervised import at_hand
from ..views.fast_copy import optimise_for_training
from .folder import HardeningFolder
from .record import Record
from .samples import separate_samples
from .training_run import TrainingRun
from .validation import Validation

_FIRST = 16


def training_run_for(
    job: Job,
    settings: Settings,
    recipe: Recipe,
    vote: str,
    given: Dataset,
    tested: bool,
    folder: HardeningFolder,
) -> TrainingRun:
    """`given` is the data before it was bound to the model. `vote` is the defence to train for."""
    factory, (model,) = job.factory, job.models.tested
    dataset, device, labels = factory.dataset, factory.device, factory.dataset.labels
    system = job.systems.by_name[f"{model.name}/{NO_DEFENSE}"]
    if job.threat.exhaustive:
        raise BenchError(
            f"Hardening follows gradients, and --norm {job.threat.norm} has none. Harden under "
            "another --norm, and measure the result under this one with bench run."
        )
    _require_trainable(job, system)
    if not any(job.threat.radii):
        raise BenchError("Hardening needs the radius to train against. Give an --eps above 0.")
    ball, piece = job.threat.ball(max(job.threat.radii)), system.batch_size
    search = _training_search(job, recipe)
    train, val = separate_samples(given, dataset, tested, factory.seed)
    data_hash, train = digest(train.digest(), val.digest()), at_hand(train)

    with full_precision(device), seeded(factory.seed, device):
        x = train[: min(piece, 16)].inputs().to(device)
        scorer = as_classifier(model.network, labels, x, device, factory.batch_size)
        classifier = optimise_for_training(scorer, x)
        train = _fully_labelled(train, classifier, labels, piece)
        schedule = schedule_for(recipe, classifier, dataset, train, val, ball, piece)
        first_scores = outputs_on(classifier, train[:_FIRST], piece).scores.amax(1).tolist()
    say(_announced(schedule, len(train), len(val)))

    # Rules and auxiliary labels read each score alone, which a softmax's loss would let drift.
    only_classes = labels.exclusive and len(labels.main) == len(labels.names)
    sigmoids = not only_classes or dataset.knowledge is not None or scorer.form == "sigmoid"
    tuning = FineTuning(
        classifier=classifier,
        samples=train,
        ball=ball,
        adversary=Adversary(classifier, job.threat.criterion, search, recipe.attack_steps),
        losses=Losses(labels, sigmoids),
        knowledge=dataset.knowledge and copy.deepcopy(dataset.knowledge).to(device),
        schedule=schedule,
        seed=factory.seed,
        device=device,
        piece=piece,
    )
    # The run's own attack chooses the checkpoint, so its settings also decide the weights.
    settled = asdict(schedule) | settings.model_dump(mode="json", include={"budget", "search"})
    if vote:
        settled["vote"] = job.systems.by_name[f"{model.name}/{vote}"].fingerprint
    key = digest(
        [system.fingerprint, data_hash, settled, factory.seed],
        [ball.norm, ball.eps, ball.params.model_dump(), dataset.domain.record, job.threat.target],
        [dataset.knowledge and dataset.knowledge.digest, settings.params.get(search.name)],
        code_digest(factory.registry.searches.get(search.name).run, whole_packages=False),
    )
    record = Record(key=key, settings=settled, eps=ball.eps, first_scores=first_scores)
    return TrainingRun(tuning, Validation(job, settings, val, scorer, piece, vote), folder, record)


def _require_trainable(job: Job, system: System) -> None:
    loaded = job.models.unbound[0].loaded
    weights = [one for one in loaded.judged.parameters() if one.is_floating_point()]
    if loaded.searched is not None or loaded.trees is not None or not weights:
        raise BenchError(
            "Hardening needs a torch model with weights to train, and this is none. Give the "
            "module that it was made from, as in --model net.py:build --weights net.pt."
        )
    for name, value in loaded.judged.state_dict().items():
        if not isinstance(value, Tensor):
            raise BenchError(
                f"The model's state '{name}' is no tensor, so a file of weights cannot hold it. "
                "Keep it in a buffer or a plain attribute."
            )
    if not system.differentiable:
        raise BenchError(
            f"The model cannot be hardened: {system.info.findings['zero-gradients']}. Remove what "
            "cuts its gradient, such as detach() or torch.no_grad(), from its forward."
        )
    if system.hides_gradients:
        warn(
            "The model hides its gradients, so training may meet only weak examples. Harden it "
            "without the step that hides them."
        )


def _training_search(job: Job, recipe: Recipe) -> Search:
    factory = job.factory
    search = factory.registry.searches.get(recipe.train_search)
    if search.norms and job.threat.norm not in search.norms:
        raise BenchError(
            f"--train-search {search.name} works in {', '.join(search.norms)} only, and not in "
            f"{job.threat.norm}. Leave it out."
        )
    return bind_search(search, parameters(search, factory.dataset.params, factory.params))


def _fully_labelled(train: Split, classifier: Classifier, labels: Labels, piece: int) -> Split:
    rows, y = (train.y == UNKNOWN).any(1), train.y.clone()
    if rows.any():
        y[rows] = pseudo_labelled(
            y[rows], outputs_on(classifier, train[rows], piece).scores, labels
        )
    return Split(train.source, y, train.index)


def _announced(schedule: Schedule, training: int, validation: int) -> str:
    return (
        f"Hardening with {schedule.method}: {schedule.steps:,} steps of {schedule.train_batch} at "
        f"a learning rate of {schedule.learning_rate:.2g}, with the augmentation "
        f"'{schedule.augment}', on {training:,} training and {validation:,} validation samples."
    )
