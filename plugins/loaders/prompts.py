"""The prompts of a zero-shot model, made from the names of the data's classes."""

import re
from collections import Counter
from collections.abc import Sequence

import bench

SLOT = "{}"
_NUMBERED = re.compile(r"(class|label|category)?[\s_-]*[-+]?\d+(\.\d+)?", re.IGNORECASE)
_WORDNET_ID = re.compile(r"\bn\d{8}\b")
_SHOWN_CLASSES, _SHOWN_TEMPLATES = 10, 3
_NAME_THEM = (
    "Name the class folders or write names in y. Or list a name for each index: in `labels` for "
    "arrays, or in outputs.txt beside images. Write a digit as a word."
)


def class_words(source: str, labels: bench.Labels) -> list[str]:
    """What goes into the template for each label: `tiger_cat` and `n02123159` are "tiger cat"."""
    main = [labels.names[at] for at in labels.main]
    if all(_NUMBERED.fullmatch(name) for name in main):
        raise bench.BenchError(
            f"{source} is a zero-shot model, whose prompts are made from the class names, but the "
            f"classes are only numbered ({_listed(main, 3)}). {_NAME_THEM}"
        )
    words = [_in_words(name) for name in labels.names]
    if "" in words:
        raise bench.BenchError(
            f"Class {words.index('')} has no name, so {source} has no prompt for it. {_NAME_THEM}"
        )
    # ImageNet has two classes called crane, which WordNet's definitions tell apart.
    counts = Counter(words)
    return [
        own if counts[own] == 1 else _in_words(name, defined=True)
        for name, own in zip(labels.names, words, strict=True)
    ]


def _in_words(name: str, defined: bool = False) -> str:
    if found := _WORDNET_ID.search(name):
        from timm.data import ImageNetInfo

        try:
            text = ImageNetInfo().label_name_to_description(found[0], detailed=defined)
        except KeyError:
            raise bench.BenchError(
                f"The class '{name}' is no WordNet id of ImageNet, so there is no prompt for it. "
                "Name it in words."
            ) from None
        name = text if defined else text.partition(",")[0]
    return " ".join(name.replace("_", " ").split())


def prompts_note(templates: Sequence[str], words: Sequence[str]) -> str:
    """The sentence for under the table."""
    shown = _listed([f"“{template}”" for template in templates], _SHOWN_TEMPLATES)
    made = f"the prompt {shown}" if len(templates) == 1 else f"the mean of the prompts {shown}"
    return f"Zero-shot, with {made} for {_listed(words, _SHOWN_CLASSES)}."


def _listed(items: Sequence[str], most: int) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more
