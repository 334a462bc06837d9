"""Times both compilers on rule files and TPTP theories, with an empty cache.

python benchmarks/compile_rules.py plugins/tasks/*.rules plugins/tasks/*.p
"""

import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from bench.knowledge.compilers import compile_source
from bench.knowledge.knowledge import Knowledge
from bench.knowledge.source_text import SourceText


def timed(source: SourceText, compiler: str) -> list[object]:
    start = time.process_time()
    compiled = compile_source(source, None, compiler)
    Knowledge(compiled)
    seconds = time.process_time() - start
    return [compiler, len(compiled.labels), len(compiled.rules), seconds, *compiled.notes[:1]]


def main(files: list[str]) -> None:
    rows = []
    with TemporaryDirectory() as cache:
        os.environ["BENCH_CACHE"] = cache
        for path in map(Path, files):
            source = SourceText.read(path)
            for compiler in ("proof",) if source.is_tptp else ("tnorm", "proof"):
                rows.append([path.name, *timed(source, compiler)])
    headers = ["file", "compiler", "labels", "rules or terms", "CPU seconds", "note"]
    print(tabulate(rows, headers, tablefmt="github", floatfmt=".2f"))


if __name__ == "__main__":
    main(sys.argv[1:])
