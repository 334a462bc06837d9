"""The built-in tasks."""

import bench

from . import digits


@bench.hookimpl
def register_tasks() -> list[bench.Task]:
    return [digits.TASK]
