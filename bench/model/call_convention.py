"""Finds how a user's network must be called, wraps it as a `Classifier`, or says why it fails."""

import re
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..data.labels import Labels
from ..data.unsupported import PER_PIXEL, SEVERAL_INPUTS, TEXT
from ..errors import BenchError, describe
from ..runtime.memory import is_out_of_memory, suppress_unless_out_of_memory
from ..runtime.seeding import seeded
from ..search.meter import is_limited
from .classifier import Classifier
from .copying import private_copy, refusing_training_layers
from .logits import form_of, mask_of, output_of, scores_in
from .stateless_check import refuse_state

T = TypeVar("T")

_USUAL_BATCHES = (1, 2, 4, 8, 10, 16, 32, 50, 64, 100, 128, 256)
_FIXED_RESHAPE = re.compile(r"shape '\[([1-9]\d{0,2}),")
_ABOUT_SHAPES = re.compile(r"shape|size|dimension|height|width", re.IGNORECASE)


def as_classifier(
    module: nn.Module,
    labels: Labels,
    probe_inputs: Tensor,
    device: torch.device | str,
    batch_size: int | None = None,
) -> Classifier:
    """A frozen float32 copy of `module` in eval mode, checked on `probe_inputs` [B, ...]."""
    device = torch.device(device)
    network, given = private_copy(module, device), probe_inputs.detach().to(device, torch.float32)
    with seeded(0, device), torch.no_grad():
        counted = partial(_count_outputs, network, expected=len(labels.names))
        x, count = first_batch(counted, given, batch_size)
        one_logit = count == 1 and len(labels.names) == 2 and labels.exclusive
        if count != len(labels.names) and not one_logit:
            raise BenchError(
                f"The model has {count} outputs, but the data has {len(labels.names)} labels. "
                "Use the model that belongs to this data, or name one label for each output."
            )
        if not is_limited(network):  # its first queries have shown that
            refuse_state(network, x)
        form = form_of(network, x, labels.exclusive)
        scores, margin = output_of(network, x.clone(), form)
        classifier = Classifier(network, form, one_logit=one_logit).eval()
        classifier.rejects, classifier.mask = margin is not None, mask_of(scores)
        if form == "sigmoid" and labels.exclusive and count > 1:
            classifier.highest_sigmoid = labels.main
        classifier.batches = _batches(network, x, count)
    with seeded(0, device):
        error = _backward_error(classifier, given[:2])
        if "flags of leaf" in error:
            classifier.asks_for_gradients = True
            error = _backward_error(classifier, given[:2])
        classifier.overwrites_activations = "modified by an inplace operation" in error
    return classifier


def resized(x: Tensor, size: int) -> Tensor:
    return x[torch.arange(size) % len(x)]


def first_batch(call: Callable[[Tensor], T], x: Tensor, asked: int | None) -> tuple[Tensor, T]:
    """A batch of the inputs `x` on which `call` raises no `BenchError`, and what it returns."""
    # At least two inputs, so that a squeezed batch dimension is not taken for the labels.
    first = resized(x, max(2, len(x)))
    with refusing_training_layers():
        try:
            return first, call(first)
        except BenchError as error:
            if is_out_of_memory(error) or not _ABOUT_SHAPES.search(str(error)):
                raise
            named = map(int, _FIXED_RESHAPE.findall(str(error.__cause__)))
            for size in dict.fromkeys((asked or 1, *named, *_USUAL_BATCHES)):
                with suppress_unless_out_of_memory(BenchError):
                    return resized(x, size), call(resized(x, size))
            raise


def _batches(network: nn.Module, x: Tensor, count: int) -> tuple[int, int | None]:
    """The smallest and the largest batch that the network accepts, given that it accepts `x`."""
    others = (2, 3) if len(x) not in (2, 3) else (5 - len(x),)
    if any(_outputs_or_zero(network, resized(x, size)) != count for size in others):
        return len(x), len(x)
    if _outputs_or_zero(network, x[:1]) == count:
        alone, together = (scores_in(network(part.clone())).flatten() for part in (x[:1], x[:2]))
        if torch.allclose(alone, together[:count], rtol=1e-3, atol=1e-4):
            return 1, None
    return 2, None


def _outputs_or_zero(network: nn.Module, x: Tensor) -> int:
    with suppress_unless_out_of_memory(BenchError):
        return _count_outputs(network, x)
    return 0


def _backward_error(classifier: Classifier, x: Tensor) -> str:
    x = x.clone().requires_grad_()
    try:
        with torch.enable_grad():
            torch.autograd.grad(classifier(x).sum(), x)
    except Exception as error:  # the probe meets any other error again, and reports it
        return str(error)
    return ""


def returned_by(network: nn.Module, x: Tensor) -> Any:
    """Calls the network. An exception becomes a `BenchError` with the likely fix."""
    try:
        return network(x.clone())
    except BenchError:
        raise
    except Exception as error:
        raise BenchError(
            f"The model fails on float32 inputs of shape {tuple(x.shape)} ({describe(error)}"
            f"{where_it_failed(error)}). {_likely_fix(x, error)}"
        ) from error


def _count_outputs(network: nn.Module, x: Tensor, expected: int | None = None) -> int:
    return count_scores(scores_in(returned_by(network, x)), x, expected)


def count_scores(scores: Tensor, x: Tensor, expected: int | None = None) -> int:
    """The number of scores for each input. Raises unless the result is a batch of scores."""
    if not scores.is_floating_point() and not _is_map(scores, x):
        raise BenchError(f"The model returns {scores.dtype}. Return its logits, not its decisions.")
    shape = (1, *scores.shape) if len(x) == 1 and scores.ndim < 2 else scores.shape
    if shape[:1] != x.shape[:1] or sum(size > 1 for size in shape[1:]) > 1:
        returns = f"The model returns the shape {tuple(scores.shape)} for {len(x)} inputs"
        fix = f"Return logits of shape ({len(x)}, {expected or 'labels'})."
        if _is_map(scores, x):
            each = "pixel" if scores.ndim > 3 else "pixel, box or position"
            raise BenchError(
                f"{returns}, which looks like scores for each {each}. {fix} {PER_PIXEL}"
            )
        raise BenchError(f"{returns}. {fix}")
    return scores.numel() // len(x)


def _is_map(output: Tensor, x: Tensor) -> bool:
    return output.shape[:1] == x.shape[:1] and sum(size > 1 for size in output.shape[1:]) > 1


def refuse_maps(outputs: dict[str, Tensor], x: Tensor) -> None:
    """For several outputs, by name, of which none has a score for each class."""
    for name, output in outputs.items():
        if _is_map(output, x):
            raise BenchError(
                f"The model's output '{name}' has the shape {tuple(output.shape)}, which looks "
                f"like scores for each pixel or box, and no other has one for each class. "
                f"{PER_PIXEL}"
            )


def refuse_detections(returned: Any) -> None:
    """torchvision's detectors return a dict of boxes for each image."""
    first = returned[0] if isinstance(returned, tuple | list) and returned else None
    if isinstance(first, Mapping) and "boxes" in first and "logits" not in first:
        raise BenchError(f"The model returns boxes for each image. {PER_PIXEL}")


def where_it_failed(error: Exception) -> str:
    """The last line of the model's own code that ran."""
    libraries = (Path(torch.__file__).parent, Path(__file__).parents[1])
    own = [
        f", at {Path(frame.filename).name} line {frame.lineno}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(map(Path(frame.filename).is_relative_to, libraries))
    ]
    return own[-1] if own else ""


def _unpacks_its_input(error: Exception) -> bool:
    """Whether a line such as `a, b = x` or `x["image"]` failed, where x is the first argument."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    arguments = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    line = traceback.extract_tb(error.__traceback__)[-1].line or ""
    for name in [one for one in arguments if isinstance(frame.f_locals.get(one), Tensor)][:1]:
        return bool(re.search(rf"""^\w+, [\w, ]+= {name}$|\b{name}\[["']""", line))
    return False


def _likely_fix(x: Tensor, error: Exception) -> str:
    text = str(error).lower()
    if "'indices'" in text and "embedding" in text:
        return f"It looks its inputs up in a table of embeddings, as it would token ids. {TEXT}"
    if any(word in text for word in ("half", "float16", "double")):
        return (
            "It is evaluated in float32, since half precision hides gradients: "
            "remove casts such as .half() or .double() from its forward."
        )
    if isinstance(error, TypeError) and "argument" in text:
        return f"Its forward must take the inputs alone. {SEVERAL_INPUTS}"
    if _unpacks_its_input(error):
        return f"It seems to take a tuple or a dict. {SEVERAL_INPUTS}"
    if "device" in text:
        return "Keep its tensors in parameters or buffers, so that they move, or set --device."
    if not _ABOUT_SHAPES.search(text):
        return "Mend that, so that model(x) runs."
    if x.ndim == 4 and x.shape[-1] in (1, 3, 4) and x.shape[1] not in (1, 3):
        return "The images seem to be channels last: save them as x.transpose(0, 3, 1, 2)."
    if x.ndim == 4 and x.shape[1] == 1 and re.search(r"3 channels|\[3, \d+, \d+\]|, 3, ", text):
        return "The images are grey, and it takes colour: save them as x.repeat(3, axis=1)."
    if x.ndim == 4 and x.shape[1] == 3 and "1 channels" in text:
        return "The images are in colour, and it takes grey ones: convert them."
    if x.ndim == 3:
        return "If these are grey images, give them a channel dimension: x[:, None]."
    size = "For image files, set --image-size. " if x.ndim == 4 else ""
    batch = "If it takes one batch size only, set --batch-size."
    return f"Give it inputs of the shape that it expects. {size}{batch}"
