"""Records a system's answers, which show a change that no hash can see."""

from itertools import count

import numpy as np
import torch
from torch import Tensor

from ..cache.atomic_files import write_atomically
from ..cache.data_hash import digest
from ..cache.store import cached_file
from ..data.labels import Labels
from ..data.split import Split
from ..evidence.answers import Answers
from ..runtime.memory import halving_until_it_fits
from ..runtime.seeding import seeded
from ..threat.output import Output
from .system import System

_PASSES_IF_RANDOMISED = 4
_NOT_FINITE = 1e30


def answers_of(system: System, samples: Split, labels: Labels, device: torch.device) -> Answers:
    # A random system's draws depend on how its inputs are batched, which free memory decides.
    passes, size = (_PASSES_IF_RANDOMISED, 1) if system.info.draws else (1, system.batch_size)

    def one_pass(batch_size: int) -> np.ndarray:
        parts = []
        with seeded(0, device):
            for batch in samples.batches(batch_size):
                output = system.answer(batch.inputs().to(device), batch_size)
                parts.append(answer_columns(output, batch.y.to(device), labels))
        return np.concatenate(parts)

    try:
        drawn = [halving_until_it_fits(one_pass, size)[0] for _ in range(passes)]
    except (Exception, SystemExit):  # the shard that meets the same error reports it
        return Answers(packed="")
    return Answers.of(np.stack(drawn))


def answer_columns(output: Output, y: Tensor, labels: Labels) -> np.ndarray:
    """[B, 3]: the columns of `Answers`."""
    scores = output.scores.float()
    margin = torch.zeros_like(scores[:, 0]) if output.margin is None else output.margin.float()
    weights = torch.linspace(1, 2, scores.shape[1], device=scores.device)
    columns = labels.wrongness(scores, y), margin, (scores * weights).mean(1)
    values = torch.stack(columns, 1).nan_to_num(_NOT_FINITE).clamp(-_NOT_FINITE, _NOT_FINITE)
    return values.cpu().double().numpy()


def behaviour_key(key: str, answers: Answers) -> str:
    """A cache key that is the same for as long as `key` is and the answers stay alike.

    A hash of the answers themselves would change with their rounding.
    """
    for number in count():
        name = f"answers/{key}-{number}.json"
        path = cached_file(name, lambda to: write_atomically(to, answers.model_dump_json()))
        first = Answers.model_validate_json(path.read_bytes())
        if bool(first.packed) == bool(answers.packed) and first.are_kept_by(answers):
            break
    return digest(key, first.packed)
