"""Why the records of one run cannot serve another."""

import numpy as np

from ..cache.dependencies import changed_source
from ..evidence.manifest import Manifest
from ..evidence.threat_differences import threat_differences


def difference(stored: Manifest, now: Manifest) -> str:
    """A clause on the first thing that differs. Empty if the stored records hold for `now`."""
    protocol = now.model_dump(mode="json", include={"protocol"})["protocol"]
    if other := threat_differences(stored.protocol, protocol):
        return f"it has another threat model (now {'; '.join(other.values())})"
    for name, value in protocol.items():
        if stored.protocol.get(name) != value:
            return f"it differs in {name} ({stored.protocol.get(name)} there, {value} now)"
    searches = {attack.name: attack.searches for attack in stored.attacks}
    for attack in now.attacks:
        if (then := searches.get(attack.name, attack.searches)) != attack.searches:
            return f"its attack {attack.name} ran with --search {','.join(then) or 'none'}"
    for name, value in now.fingerprints.items():
        if stored.fingerprints.get(name, value) != value:
            return f"its {name} had other weights, code or parameters"
    for name in now.behaviours:
        clauses = _other_outputs(name, stored, now), _other_source(name, stored, now)
        if any(clauses):
            return f"its {name} {' and '.join(filter(None, clauses))}"
    return ""


def _other_outputs(name: str, stored: Manifest, now: Manifest) -> str:
    kept = stored.answers.get(name, {})
    for which, answers in now.answers.get(name, {}).items():
        if which in kept and not kept[which].are_kept_by(answers):
            return f"gave other outputs ({which})"
    # A smaller batch probes fewer samples.
    pairs = zip(stored.behaviours.get(name, ()), now.behaviours[name], strict=False)
    same = all(len(a) == len(b) and np.allclose(a, b, 1e-3, 1e-3) for a, b in pairs)
    return "" if same else "gave other outputs or gradients"


def _other_source(name: str, stored: Manifest, now: Manifest) -> str:
    source = changed_source(stored.sources.get(name, {}), now.sources.get(name, {}))
    return f"differed in {source}" if source else ""


def continued(stored: Manifest, now: Manifest) -> Manifest:
    """`now`, with what the folder knows of the rows, attacks and radii that it leaves out."""
    answers = dict(stored.answers)
    for name, taken in now.answers.items():
        # The first ones stay, so that small changes cannot add up unseen.
        first = {which: old for which, old in answers.get(name, {}).items() if old.packed}
        answers[name] = taken | first
    # A file that a process has read once, and keeps in memory, is not seen in its next run.
    sources = {name: stored.sources.get(name, {}) | own for name, own in now.sources.items()}
    known = {
        "fingerprints": stored.fingerprints | now.fingerprints,
        "behaviours": stored.behaviours | now.behaviours,
        "sources": stored.sources | sources,
        "answers": answers,
    }
    return now.model_copy(update=known)
