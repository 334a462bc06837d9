"""Makes the private copy of a user's network, and learns how to call it."""

import copy

import torch
from torch import Tensor, nn

from ..data.labels import Labels
from ..errors import BenchError, describe
from ..plugin.classifier import Classifier
from ..plugin.logits import form_of, scores_in
from .seeding import seeded


def as_classifier(
    module: nn.Module, labels: Labels, probe_inputs: Tensor, device: torch.device | str
) -> Classifier:
    """A frozen float32 copy of `module` in eval mode, checked on `probe_inputs` [B, ...]."""
    device = torch.device(device)
    network, x = _private_copy(module, device), _probe_batch(probe_inputs, device)
    with seeded(0, device), torch.no_grad():
        given = x.clone()
        count = _count_outputs(network, given, len(labels.names))
        one_logit = count == 1 and len(labels.names) == 2 and labels.exclusive
        if count != len(labels.names) and not one_logit:
            raise BenchError(
                f"The model has {count} outputs, but the data has {len(labels.names)} labels. "
                "Use the model that belongs to this data, or name one label for each output."
            )
        form = form_of(network, x, labels.exclusive)
    writes_to_input = not torch.equal(given, x)
    classifier = Classifier(network, form, one_logit=one_logit, writes_to_input=writes_to_input)
    classifier.eval()
    return classifier


def output_count(module: nn.Module, probe_inputs: Tensor) -> int:
    """How many scores `module` gives for each input. The module is left as it was."""
    device = probe_inputs.device
    with seeded(0, device), torch.no_grad():
        return _count_outputs(_private_copy(module, device), _probe_batch(probe_inputs, device))


def _probe_batch(x: Tensor, device: torch.device) -> Tensor:
    """At least two inputs, so that a squeezed batch dimension is not taken for the labels."""
    return torch.cat([x, x] if len(x) == 1 else [x]).detach().to(device, torch.float32)


def _private_copy(module: nn.Module, device: torch.device) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise BenchError(
            f"The model must be a torch.nn.Module, not {type(module).__name__}. Wrap it in one."
        )
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise BenchError("The model has lazy layers without weights. Give --weights.")
    # Hooks such as weight_norm's leave computed tensors on a layer, which deepcopy refuses.
    computed = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        with torch.no_grad():  # or a TorchScript copy's weights stay tied to the original's
            network = _unwrapped(copy.deepcopy(module, computed))
        network.to(device).float()
    except Exception as error:
        raise BenchError(
            f"The model cannot be copied to {device} ({describe(error)}). It is evaluated on a "
            "copy, so that yours stays as it is: remove what copy.deepcopy cannot copy."
        ) from error
    network.eval()
    for parameter in network.parameters():
        parameter.requires_grad_(False)
        parameter.grad = None
    return network


def _unwrapped(module: nn.Module) -> nn.Module:
    """Without DataParallel at any depth: the run chooses the device."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    for name, child in module.named_children():
        if (plain := _unwrapped(child)) is not child:
            setattr(module, name, plain)
    return module


def _count_outputs(network: nn.Module, x: Tensor, expected: int | None = None) -> int:
    try:
        returned = network(x)
    except Exception as error:
        raise BenchError(
            f"The model fails on float32 inputs of shape {tuple(x.shape)} ({describe(error)}). "
            f"{_likely_fix(x, error)}"
        ) from error
    scores = scores_in(returned)
    if not scores.is_floating_point():
        raise BenchError(f"The model returns {scores.dtype}. Return its logits, not its decisions.")
    if scores.shape[:1] != x.shape[:1] or sum(size > 1 for size in scores.shape[1:]) > 1:
        raise BenchError(
            f"The model returns the shape {tuple(scores.shape)} for {len(x)} inputs. "
            f"Return logits of shape ({len(x)}, {expected or 'labels'})."
        )
    return scores[0].numel()


def _likely_fix(x: Tensor, error: Exception) -> str:
    if any(word in str(error).lower() for word in ("half", "float16", "double")):
        return (
            "It is evaluated in float32, since half precision hides gradients: "
            "remove casts such as .half() or .double() from its forward."
        )
    if x.ndim == 4 and x.shape[-1] in (1, 3, 4) and x.shape[1] not in (1, 3):
        return "The images seem to be channels last: save them as x.transpose(0, 3, 1, 2)."
    if x.ndim == 3:
        return "If these are grey images, give them a channel dimension: x[:, None]."
    return "Check that the inputs have the size and channels that it expects (see --image-size)."
