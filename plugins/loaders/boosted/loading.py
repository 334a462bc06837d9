"""Loads a booster or its file, as the classifier that the scikit-learn loader then opens."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import bench

from ..model_files import file_named
from ..scikit import loading as scikit
from ..scikit.encoders import schema_of
from . import XGBOOST, XGBoostParams
from .boosters import BoosterClassifier, LightGBMBooster, XGBoostBooster
from .file_formats import refuse_dump

_CLASSIFYING = {
    *("binary:logistic", "binary:logitraw", "binary:hinge", "multi:softprob", "multi:softmax"),
    *("binary", "cross_entropy", "multiclass", "multiclassova"),
}


def load(setup: bench.LoaderSetup) -> bench.Loaded:
    classifier, notes = _classifier(setup.source, setup.params)
    loaded = scikit.load(replace(setup, source=classifier))
    is_file = isinstance(setup.source, str)
    name = Path(setup.source).stem if is_file else classifier.model.name
    named = replace(loaded, name=name, notes=(*loaded.notes, *notes))
    return scikit.with_binding(named)


def schema(source: Any) -> bench.Schema:
    return schema_of(_classifier(source, XGBoostParams())[0])


def _classifier(source: Any, params: Any) -> tuple[BoosterClassifier, list[str]]:
    """With a copy of the booster, and notes on how it is read."""
    path = None
    if isinstance(source, str):
        refuse_dump(path := file_named(source))
    classifier: BoosterClassifier
    if XGBOOST.accepts(source):
        classifier, notes = _of_xgboost(source, path, params)
    else:
        classifier, notes = _of_lightgbm(source, path), []
    _require_classifier(classifier.model.objective, str(path or "The booster"))
    return classifier, notes


def _of_xgboost(
    source: Any, path: Path | None, params: XGBoostParams
) -> tuple[XGBoostBooster, list[str]]:
    import xgboost

    # From bytes, since it would take the format of a file from its suffix.
    content = source.save_raw("ubj") if path is None else bytearray(path.read_bytes())
    try:
        booster = xgboost.Booster({"nthread": 1}, model_file=content)
    except ValueError as error:  # its message quotes the file, and has a stack trace
        raise bench.BenchError(
            f"{path} is not a whole XGBoost model, or not one that version {xgboost.__version__} "
            "reads. Copy it again, or save it again with save_model."
        ) from error
    saved_by = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    if path is not None and saved_by not in (None, "classifier"):
        raise bench.BenchError(f"{path} is a {saved_by}. Give a model that predicts classes.")
    rounds = params.rounds
    if rounds == "as-saved":
        rounds = "best" if path is not None and saved_by else "all"
    best, total = booster.attr("best_iteration"), booster.num_boosted_rounds()
    if best is None and params.rounds == "best":
        raise bench.BenchError(
            "The model was trained without early stopping, so it has no best round. "
            "Leave out xgboost.rounds."
        )
    if best is None or int(best) + 1 >= total or _is_linear(booster):
        return XGBoostBooster(booster, params.missing, None), []
    if rounds == "best":
        note = (
            f"It predicts with the best {int(best) + 1} of its {total} rounds, as XGBClassifier "
            "does. For those of Booster.predict, give --set xgboost.rounds=all."
        )
        return XGBoostBooster(booster, params.missing, int(best)), [note]
    note = (
        f"It predicts with all its {total} rounds, as Booster.predict does. For the best "
        f"{int(best) + 1}, give --set xgboost.rounds=best."
    )
    return XGBoostBooster(booster, params.missing, None), [note]


def _is_linear(booster: Any) -> bool:
    """It keeps no earlier rounds."""
    return json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear"


def _of_lightgbm(source: Any, path: Path | None) -> LightGBMBooster:
    import lightgbm

    # The text ends at the best iteration, which a plain copy of the booster would forget.
    text = source.model_to_string() if path is None else path.read_text(encoding="utf-8")
    # LightGBM ends the whole process on a tree that is cut short.
    if "\nend of trees" not in text:
        raise bench.BenchError(f"{path} is cut short. Copy it again, or save it again.")
    # It would also read the trees in parallel by their stated sizes, which editing a file breaks.
    lines = [line for line in text.split("\n") if not line.startswith("tree_sizes=")]
    return LightGBMBooster(lightgbm.Booster(model_str="\n".join(lines)))


def _require_classifier(objective: str, name: str) -> None:
    if objective in _CLASSIFYING:
        return
    if objective == "custom":
        raise bench.BenchError(
            f"{name} has an objective of your own, so what its scores mean is not stored. Give a "
            "function that returns its probabilities."
        )
    kind = "ranker" if "rank" in objective else "regressor"
    raise bench.BenchError(
        f"{name} is a {kind}: its objective is {objective}. Give a model that predicts classes. "
        "If you turn its output into classes yourself, give a function that does so."
    )
