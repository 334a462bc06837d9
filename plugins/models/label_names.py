"""The names of a published model's outputs, with their synonyms and WordNet ids."""

from collections import Counter
from collections.abc import Sequence

Names = tuple[tuple[str, ...], ...]


def label_names(given: Sequence[str]) -> Names:
    """For a `bench.ModelCard`, from labels such as `n01518878` or `ostrich, Struthio camelus`."""
    from timm.data import ImageNetInfo

    imagenet, labels = ImageNetInfo(), list(given)
    # Some models have a class for the background before ImageNet's.
    last = slice(-imagenet.num_classes(), None)
    if _first_words(labels[last]) == _first_words(list(imagenet.label_descriptions())):
        labels[last] = imagenet.label_names()
    described = []
    for label, own in zip(labels, given, strict=True):
        try:
            text = imagenet.label_name_to_description(label)
            more = [label, own, imagenet.label_name_to_description(label, detailed=True)]
        except KeyError:  # no WordNet id
            text, more = label, []
        described.append((*(part.strip() for part in text.split(",")), text, *more))
    counts = Counter(names[0].casefold() for names in described)
    return tuple(
        names if counts[names[0].casefold()] == 1 else (f"{names[0]} ({mark})", *names)
        for names, mark in zip(described, _marks(labels), strict=True)
    )


def _first_words(labels: Sequence[str]) -> list[str]:
    return [label.partition(",")[0].replace("_", " ").casefold() for label in labels]


def _marks(labels: list[str]) -> list[str]:
    """Suffixes that tell two outputs of the same name apart."""
    counts = Counter(label.casefold() for label in labels)
    return [
        label if counts[label.casefold()] == 1 else f"output {output}"
        for output, label in enumerate(labels)
    ]
