"""Auxiliary outputs for a frozen model, which only the rules see (Melacci et al., Section 3)."""

from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

import bench

from .kb_features import InputFeatures, LayerFeatures, middle_layer
from .kb_head_network import HeadNetwork, train_heads
from .kb_rules import KnowledgeParams, Rules, has_given_rules

_WITHOUT_LAYERS = "Name a layer with the parameter `layer`, or set `heads` to separate"


class HeadParams(KnowledgeParams):
    heads: Literal["model", "last", "early", "separate"] | None = None
    """The auxiliary outputs: the model's own, or new heads on its last features, on a middle layer
    or in a separate network. By default `model`, and `last` with --attributes."""
    layer: str | None = None
    """Fits new heads on the output of this layer."""
    head_samples: int = Field(10_000, ge=2)
    """The most labelled samples that new heads learn from."""
    head_steps: int = Field(1000, ge=1)
    """Training batches for new heads."""


class WithHeads(nn.Module):
    """From inputs to the model's scores, and the logits [B, labels + attributes] for the rules."""

    columns: Tensor

    def __init__(
        self,
        features: nn.Module,
        network: HeadNetwork,
        labels: bench.Labels,
        columns: list[int],
        note: str,
    ) -> None:
        """`columns` picks the logits from the scores, the classes' log-odds and the heads."""
        super().__init__()
        self.features, self.network, self.labels, self.note = features, network, labels, note
        self.register_buffer("columns", torch.tensor(columns))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scores, features = self.features(x)
        main = self.labels.of_main(scores)
        odds = log_odds(main) if self.labels.exclusive else main
        return scores, torch.cat([scores, odds, self.network(features)], 1)[:, self.columns]

    def logits(self, x: Tensor) -> Tensor:
        return self.forward(x)[1]


class HeadRejector(nn.Module):
    """Returns the model's scores, and the `margin` of the logits that `heads` gives the rules."""

    def __init__(self, heads: WithHeads, margin: nn.Module) -> None:
        super().__init__()
        self.heads, self.margin, self.caption_notes = heads, margin, (heads.note,)

    def forward(self, x: Tensor) -> bench.Output:
        scores, logits = self.heads(x)
        return bench.Output(scores, self.margin(logits))


def rejector(
    setup: bench.DefenseSetup, heads: WithHeads | None, margin: nn.Module, rules: Rules
) -> nn.Module:
    """Without heads, the margin comes from the scores, and the row shares the model's passes."""
    if heads is not None:
        return HeadRejector(heads, margin.to(setup.device))
    assert isinstance(rules, bench.Knowledge)
    return bench.Rejector(setup.classifier, margin.to(setup.device), rules)


def log_odds(scores: Tensor) -> Tensor:
    """[B, classes]: log p − log(1 − p) under the softmax, exact also where p rounds to 1."""
    scores = scores.clamp(-1e15, 1e15)
    is_top = torch.arange(scores.shape[1], device=scores.device) == scores.argmax(1, keepdim=True)
    logs = scores.log_softmax(1)
    others = logs - torch.log1p(-logs.exp().masked_fill(is_top, 0))
    top = scores - scores.masked_fill(is_top, -1e30).logsumexp(1, keepdim=True)
    return torch.where(is_top, top, others)


def needs_heads(setup: bench.DefenseSetup) -> bool:
    """Whether new heads are to be fitted. Refuses parameters that contradict each other."""
    params = setup.params
    if params.layer is not None and params.heads not in (None, "early"):
        raise bench.BenchError(f"heads={params.heads} reads no named layer. Leave out one of them")
    if params.heads == "model" and setup.attributes is not None:
        raise bench.BenchError(
            "the model has no outputs for --attributes. Set `heads` to last, early or separate"
        )
    if params.heads not in (None, "model") or params.layer or setup.attributes is not None:
        return True
    for name in ("head_samples", "head_steps"):
        if getattr(params, name) != HeadParams.model_fields[name].default:
            raise bench.BenchError(f"`{name}` is for new heads. Set `heads`, or leave it out")
    return False


def fitting_and_validation(setup: bench.DefenseSetup) -> tuple[bench.Split, bench.Split]:
    """Disjoint, since a threshold set on the inputs that were learnt from would reject too much.

    The first has only the labels that the model was shown.
    """
    if train := setup.seen_train or setup.train:
        return train, setup.val
    val = setup.val.shuffled(setup.seed)
    return val[: len(val) // 2], val[len(val) // 2 :]


def fit_heads(setup: bench.DefenseSetup) -> WithHeads:
    labels, count = setup.labels, len(setup.labels.names)
    auxiliary = [at for at in range(count) if at not in labels.main and has_given_rules(setup)]
    train, y = _labelled(setup, auxiliary)
    example = train[:1].inputs().to(setup.device)
    with torch.no_grad():
        features, source = _features(setup, example)
        shape = tuple(features(example)[1].shape[1:])
    with bench.seeded(setup.seed), torch.inference_mode(False):
        network = HeadNetwork(shape, y.shape[1]).to(setup.device)
        keyed = replace(setup, cache_key=f"{setup.cache_key}-heads")
        state = keyed.remember(partial(_learn, setup, features, network, train, y), any_rate=True)
        network.load_state_dict(state)

    columns, first_head = list(range(count)), count + len(labels.main)
    if setup.attributes is not None:  # an ordinary classifier's logits mean nothing against 0
        for position, at in enumerate(labels.main):
            columns[at] = count + position
    for position, at in enumerate(auxiliary):
        columns[at] = first_head + position
    columns += range(first_head + len(auxiliary), first_head + y.shape[1])
    outputs = f"{y.shape[1]} auxiliary output{'' if y.shape[1] == 1 else 's'}"
    split = "training" if setup.train else "validation"
    note = f"The rules read {outputs} {source}, fitted on {len(train)} {split} samples."
    return WithHeads(features, network.requires_grad_(False), labels, columns, note).to(
        setup.device
    )


def _features(setup: bench.DefenseSetup, example: Tensor) -> tuple[nn.Module, str]:
    """What the heads read, and how the caption says so."""
    classifier, kind, layer = setup.classifier, setup.params.heads, setup.params.layer
    if kind == "separate":
        return InputFeatures(classifier, setup.domain), "from a separate network"
    if kind == "early" and layer is None:
        layer = middle_layer(classifier, example)
        if layer is None:
            raise bench.BenchError(f"the model shows no middle layer. {_WITHOUT_LAYERS}")
    if layer is not None:
        return LayerFeatures(classifier, layer, example), f"on the layer {layer}"
    try:
        return LayerFeatures(classifier, None, example), "on the last layer's input"
    except bench.BenchError:
        if kind == "last":
            raise bench.BenchError(f"the model shows no Linear layer. {_WITHOUT_LAYERS}") from None
    source = "from a separate network (the model shows no Linear layer)"
    return InputFeatures(classifier, setup.domain), source


def _labelled(setup: bench.DefenseSetup, auxiliary: list[int]) -> tuple[bench.Split, Tensor]:
    """The samples to learn from, shuffled, and their labels [N, heads]."""
    train = fitting_and_validation(setup)[0].shuffled(setup.seed)
    names, y = [setup.labels.names[at] for at in auxiliary], train.y[:, auxiliary]
    if setup.attributes is not None:
        names += setup.attributes.names
        y = torch.cat([y, attribute_labels(train.y, setup.labels, setup.attributes)], 1)
    if not names:
        raise bench.BenchError(
            "every label is a main one, so new heads have nothing to predict. Give --attributes, "
            "or leave out `heads` and `layer`"
        )
    rows = (y >= 0).any(1).nonzero()[: setup.params.head_samples, 0]
    known = (y[rows] >= 0).sum(0)
    if known.min() < 2:
        raise bench.BenchError(
            f"'{names[int(known.argmin())]}' is known for fewer than two of the samples that its "
            "head would learn from. Add labelled training or validation data"
        )
    return train[rows], y[rows]


def attribute_labels(y: Tensor, labels: bench.Labels, attributes: bench.Attributes) -> Tensor:
    """[N, attributes]: 1 if a sample's class has it, 0 if no class that it may have does, or −1."""
    main = labels.of_main(y)
    if labels.exclusive:
        main = torch.where((main == 1).any(1, keepdim=True), main.clamp_min(0), main)
    surely = (main == 1).float() @ (attributes.values == 1).float() > 0
    maybe = (main != 0).float() @ (attributes.values != 0).float() > 0
    return torch.where(surely, 1, torch.where(maybe, -1, 0)).to(y.dtype)


def _learn(
    setup: bench.DefenseSetup,
    features: nn.Module,
    network: HeadNetwork,
    train: bench.Split,
    y: Tensor,
) -> dict[str, Tensor]:
    values = setup.apply(lambda x: features(x)[1], train)
    if not values.isfinite().all():
        raise bench.BenchError("The heads' features are not finite. Check the model's weights.")
    with torch.enable_grad():
        train_heads(network, values, y.to(setup.device), setup.params.head_steps)
    return network.state_dict()
