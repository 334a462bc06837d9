"""The caption's sentences on how the models were called and read."""

from collections.abc import Sequence

from ..evidence.manifest import Manifest
from ..model.signature import Signature

_CLASSES_SHOWN, _COLUMNS_SHOWN = 10, 20


def signature_sentences(manifest: Manifest) -> list[str]:
    """A sentence that not all models share names those that it is about."""
    models = {row.model: row.signature for row in manifest.rows if row.signature}
    about: dict[str, list[str]] = {}
    for model, signature in models.items():
        for sentence in _sentences(signature, manifest.main):
            about.setdefault(sentence, []).append(model)
    sentences = [
        sentence if len(names) == len(models) else f"{', '.join(names)}: {sentence}"
        for sentence, names in about.items()
    ]
    for row in manifest.rows:
        if row.signature and row.signature.batch_size:
            sentences.append(f"{row.title} is judged in batches of {row.signature.batch_size}.")
    return sentences


def _sentences(signature: Signature, main: Sequence[int]) -> list[str]:
    inputs = f"Inputs are {signature.dtype}"
    if signature.channels:
        inputs += f", channels {signature.channels}"
    if signature.columns:
        inputs += f", in the order {_listed(signature.columns, _COLUMNS_SHOWN)}"
    classes = signature.classes or ()
    scores = f"The scores in output '{signature.scores}'" if signature.scores else "The scores"
    outputs = f"{scores} are for {_listed(classes, _CLASSES_SHOWN)}; "
    among = "" if len(main) == len(classes) else f" of the {len(main)} main labels"
    if signature.exclusive:
        outputs += f"the highest{among} wins."
    else:
        outputs += f"each{among} is on above its own threshold (multi-label)."
    sentences = [f"{inputs}.", outputs]
    if signature.margin:
        sentences.append(f"Output '{signature.margin}' rejects where it is above 0.")
    return sentences


def _listed(names: Sequence[str], most: int) -> str:
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most:,} more"
