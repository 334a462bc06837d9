"""Run by secml's own Python: `secml_oracle.py IN.npz OUT.npz` gives its scores and gradients."""

import sys

import numpy as np
from secml.array import CArray
from secml.ml.classifiers import CClassifierSVM
from secml.ml.classifiers.multiclass import CClassifierMulticlassOVA
from secml.ml.classifiers.reject import CClassifierRejectThreshold
from secml.ml.kernels import CKernelRBF

given = np.load(sys.argv[1])
kernel = CKernelRBF(gamma=float(given["gamma"]))
svms = CClassifierMulticlassOVA(CClassifierSVM, C=float(given["c"]), kernel=kernel)
defence = CClassifierRejectThreshold(svms, threshold=float(given["threshold"]))
defence.fit(CArray(given["x_train"]), CArray(given["y_train"]))

x = CArray(given["x"])
decisions, scores = defence.predict(x, return_decision_function=True)
gradients = [
    [defence.grad_f_x(x[row, :], y=label).tondarray().ravel() for row in range(x.shape[0])]
    for label in range(svms.n_classes)
]
np.savez(
    sys.argv[2],
    rejected=decisions.tondarray() == -1,
    scores=scores.tondarray()[:, :-1],
    gradients=gradients,
)
