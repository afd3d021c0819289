"""A statistic that fails while saving is omitted, and the saved model has a note with the reason."""

import numpy as np
import pytest
from definitions import save_and_load
from numpy.testing import assert_array_equal

import ridgekit as rk
from ridgekit.errors import NotAvailableError

ROW_COUNT, COLUMN_COUNT = 20_000, 8
"""Large enough that `fit` does not copy X."""


def list_omission_notes(model):
    return [note for note in model.notes if note.startswith("Some statistics could not be saved.")]


def simulate_data(rng, family, target_count):
    X = rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
    Y = X[:, :1] + rng.normal(size=(ROW_COUNT, target_count))
    if family != "gaussian":
        Y = np.digitize(Y, [0.0] if family == "binomial" else [-0.5, 0.5])
    return X, Y.squeeze()


@pytest.mark.parametrize("cross_products", [None, True, False])
@pytest.mark.parametrize(
    ("family", "target_count"),
    [("gaussian", 1), ("gaussian", 3), ("gaussian", 33), ("binomial", 1), ("poisson", 1), ("multinomial", 1)],
)
def test_modified_rows_are_saved_with_one_note(seeded_rng, family, target_count, cross_products):
    X, y = simulate_data(seeded_rng, family, target_count)
    model = rk.fit(X, y, family=family, k=1.0)
    X += 1
    loaded = save_and_load(model, cross_products=cross_products)
    assert_array_equal(loaded.predict(X[:5]), model.predict(X[:5]))
    (note,) = list_omission_notes(loaded)
    assert "changed after the fit" in note
    assert list_omission_notes(save_and_load(loaded)) == [note]


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_unavailable_statistics_add_no_note(seeded_rng, family):
    X, y = simulate_data(seeded_rng, family, 1)
    model = rk.fit(X[:200], y[:200], family=family, k=1.0, lower=0)  # bounds rule out the intervals
    assert save_and_load(save_and_load(model, cross_products=False)).notes == model.notes


def test_modified_rows_omit_cross_products_that_could_reveal_a_singleton(seeded_rng):
    X, y = simulate_data(seeded_rng, "gaussian", 1)
    X[:, 0] = np.arange(len(X)) == 3
    model = rk.fit(X, y, k=1.0)
    X += 1
    with pytest.raises(NotAvailableError, match="not saved with the model"):
        save_and_load(model).at(0)
