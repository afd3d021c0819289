"""Correct digits of the worst coefficient on NIST's linear regression sets, at k = 0.

Run as `python benchmarks/accuracy.py DIRECTORY`, where DIRECTORY contains each set as a CSV file whose
response is named y, and a certified.json such as

    {"sets": {"norris": {"file": "norris.csv", "intercept": true, "degree": 1, "coef": [-0.2623, 1.0021]}}}

`coef` has NIST's certified values with all their digits. `degree` is null unless the model is a polynomial.
"""

import json
import sys
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge

import ridgekit as rk


def load_nist_dataset(data_directory, name):
    """Return the design matrix, with each power correctly rounded, the response and the certified values."""
    certified = json.loads((data_directory / "certified.json").read_text())["sets"][name]
    table = np.genfromtxt(data_directory / certified["file"], delimiter=",", names=True)
    X = np.column_stack([table[column] for column in table.dtype.names if column != "y"])
    if certified["degree"]:
        X = np.array([[float(Fraction(x) ** (j + 1)) for j in range(certified["degree"])] for x in X[:, 0]])
    return X, table["y"], certified


def count_correct_digits(intercept, slopes, certified):
    estimates = np.r_[intercept, slopes][not certified["intercept"] :]
    return np.clip(-np.log10(np.abs(estimates / certified["coef"] - 1).max() + 1e-300), 0, 15)


def main(data_directory):
    print(f"{'':10}{'ridgekit':>10}{'Ridge':>10}{'its SVD':>10}")
    for name in json.loads((data_directory / "certified.json").read_text())["sets"]:
        X, y, certified = load_nist_dataset(data_directory, name)
        model, peer_options = (
            rk.fit(X, y, k=0, intercept=certified["intercept"]),
            {"fit_intercept": certified["intercept"]},
        )
        with warnings.catch_warnings(action="ignore"):
            peers = Ridge(0, **peer_options), Ridge(0, solver="svd", **peer_options)
            fits = [
                (model.intercept, model.coef),
                *((peer.fit(X, y).intercept_, peer.coef_) for peer in peers),
            ]
        print(f"{name:10}" + "".join(f"{count_correct_digits(*fit, certified):10.1f}" for fit in fits))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
