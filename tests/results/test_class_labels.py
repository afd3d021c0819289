"""The class labels of a fit that a scikit-learn classifier made from class codes."""

import numpy as np
import pytest

from ridgekit.sklearn import RidgeClassifier


@pytest.mark.parametrize("labels", [["a", "b"], ["a", "b", "c"]])
@pytest.mark.parametrize("k", [1.0, "aic"])
def test_refit_preserves_class_labels(labels, k):
    rng = np.random.default_rng(0)
    classifier = RidgeClassifier(k=0.1).fit(rng.normal(size=(60, 3)), rng.choice(labels, 60))
    assert classifier.fit_.at(k).classes == labels
