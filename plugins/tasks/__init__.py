"""The built-in tasks."""

import bench

from . import adult, animals, cifar100, digits, fashion, pascal_part


@bench.hookimpl
def register_tasks() -> list[bench.Task]:
    return [digits.TASK, animals.TASK, cifar100.TASK, pascal_part.TASK, fashion.FASHION, adult.TASK]
