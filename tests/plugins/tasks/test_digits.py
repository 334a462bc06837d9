import numpy as np
from sklearn.datasets import load_digits

from bench.plugin.registry import Registry
from bench.run.datasets import load_dataset
from bench.run.settings.settings import settings_from


def test_the_test_samples_are_scikit_learns_with_their_classes():
    dataset, bundled = load_dataset(settings_from({"task": "digits"}), Registry()), load_digits()
    known = dict(zip(map(np.ndarray.tobytes, bundled.images / 16), bundled.target, strict=True))
    images = dataset.test.inputs()[:, 0].double().numpy()
    classes = dataset.labels.true_class(dataset.test.y).tolist()
    assert len(classes) == 500 and [known[image.tobytes()] for image in images] == classes
