"""The built-in tasks."""

import bench

from . import adult, animals, cifar10, cifar100, digits, fashion, multilabel, pascal_part


@bench.hookimpl
def register_tasks() -> list[bench.Task]:
    return [
        digits.TASK,
        animals.TASK,
        cifar100.TASK,
        pascal_part.TASK,
        fashion.FASHION,
        adult.TASK,
        cifar10.TASK,
        multilabel.IMCLEF07A,
        multilabel.YEAST,
    ]
