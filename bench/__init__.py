"""Measure how robust a classifier and its defence really are.

The names here, and `bench.testing`, are the whole public API. They load on first use, so that
`bench --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .data.array_domain import ArrayDomain as ArrayDomain
    from .data.card import ModelCard as ModelCard
    from .data.dataset import Dataset as Dataset
    from .data.domain import Domain as Domain
    from .data.images import ImageFiles as ImageFiles
    from .data.labels import Labels as Labels
    from .data.schema import Encoding as Encoding
    from .data.schema import Observation as Observation
    from .data.schema import Schema as Schema
    from .data.split import Source as Source
    from .data.split import Split as Split
    from .data.tabular.domain import TableDomain as TableDomain
    from .data.tabular.frames import dataset_from_frames as dataset_from_frames
    from .errors import BenchError as BenchError
    from .errors import NotApplicable as NotApplicable
    from .evaluation import evaluate as evaluate
    from .evidence.statistics import paired_interval as paired_interval
    from .knowledge.knowledge import Knowledge as Knowledge
    from .model.classifier import Classifier as Classifier
    from .model.signature import Signature as Signature
    from .plugin.entries import Attack as Attack
    from .plugin.entries import Certifier as Certifier
    from .plugin.entries import Defense as Defense
    from .plugin.entries import Experiment as Experiment
    from .plugin.entries import Loader as Loader
    from .plugin.entries import Model as Model
    from .plugin.entries import Norm as Norm
    from .plugin.entries import Params as Params
    from .plugin.entries import Task as Task
    from .plugin.hooks import hookimpl as hookimpl
    from .plugin.loaded import Loaded as Loaded
    from .plugin.rejector import Rejector as Rejector
    from .plugin.rejector import rejection_threshold as rejection_threshold
    from .plugin.setups import CardSetup as CardSetup
    from .plugin.setups import DefenseSetup as DefenseSetup
    from .plugin.setups import LoaderSetup as LoaderSetup
    from .plugin.setups import ModelSetup as ModelSetup
    from .plugin.setups import TaskSetup as TaskSetup
    from .report.figures.house import figure_style as figure_style
    from .report.result import Result as Result
    from .run.experiments import ExperimentSetup as ExperimentSetup
    from .runtime.seeding import seeded as seeded
    from .system.training import macro_f1 as macro_f1
    from .system.training import train_network as train_network
    from .threat.ball import Ball as Ball
    from .threat.claim import Certificates as Certificates
    from .threat.claim import Claim as Claim
    from .threat.output import Output as Output
    from .threat.problem import Problem as Problem
    from .threat.table.ball import TableBall as TableBall
    from .threat.trees import Trees as Trees

_HOMES = {
    "ArrayDomain": "data.array_domain",
    "Attack": "plugin.entries",
    "Ball": "threat.ball",
    "BenchError": "errors",
    "CardSetup": "plugin.setups",
    "Certificates": "threat.claim",
    "Certifier": "plugin.entries",
    "Claim": "threat.claim",
    "Classifier": "model.classifier",
    "Dataset": "data.dataset",
    "Defense": "plugin.entries",
    "DefenseSetup": "plugin.setups",
    "Domain": "data.domain",
    "Encoding": "data.schema",
    "Experiment": "plugin.entries",
    "ExperimentSetup": "run.experiments",
    "ImageFiles": "data.images",
    "Knowledge": "knowledge.knowledge",
    "Labels": "data.labels",
    "Loaded": "plugin.loaded",
    "Loader": "plugin.entries",
    "LoaderSetup": "plugin.setups",
    "Model": "plugin.entries",
    "ModelCard": "data.card",
    "ModelSetup": "plugin.setups",
    "Norm": "plugin.entries",
    "NotApplicable": "errors",
    "Observation": "data.schema",
    "Output": "threat.output",
    "Params": "plugin.entries",
    "Problem": "threat.problem",
    "Rejector": "plugin.rejector",
    "Result": "report.result",
    "Schema": "data.schema",
    "Signature": "model.signature",
    "Source": "data.split",
    "Split": "data.split",
    "TableBall": "threat.table.ball",
    "TableDomain": "data.tabular.domain",
    "Task": "plugin.entries",
    "TaskSetup": "plugin.setups",
    "Trees": "threat.trees",
    "dataset_from_frames": "data.tabular.frames",
    "evaluate": "evaluation",
    "figure_style": "report.figures.house",
    "hookimpl": "plugin.hooks",
    "macro_f1": "system.training",
    "paired_interval": "evidence.statistics",
    "rejection_threshold": "plugin.rejector",
    "seeded": "runtime.seeding",
    "train_network": "system.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
