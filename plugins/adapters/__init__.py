"""Other libraries' attacks and defences. A library is imported only when one of them is named."""

import bench

from . import art_attacks, art_defenses, auto_attack, secml_attacks


@bench.hookimpl
def register_attacks() -> list[bench.Attack]:
    return [art_attacks.family(), auto_attack.family(), secml_attacks.family()]


@bench.hookimpl
def register_defenses() -> list[bench.Defense]:
    return [art_defenses.family()]
