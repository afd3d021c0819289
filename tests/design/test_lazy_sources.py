"""Rows are matched by position only if every lazy source has a fixed row order."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ridgekit as rk

X = np.random.default_rng(0).normal(size=60)
FRAME = pl.DataFrame({"key": np.arange(60), "x": X, "y": 3 * X + np.sin(np.arange(60))})
LAZY = FRAME.lazy()
EXPECTED = rk.fit("y ~ x", data=FRAME, k=0)


@pytest.mark.parametrize(
    "query",
    [
        LAZY.group_by("key").mean(),
        LAZY.unique(),
        LAZY.drop("y").join(LAZY.drop("x"), on="key"),
        LAZY.sort(pl.col("key") % 2),
        LAZY.filter(pl.col("key") >= 0).sort(pl.col("key").shuffle(), maintain_order=True),
    ],
    ids=["group_by", "unique", "join", "sort", "shuffle"],
)
def test_unordered_query_is_not_matched_by_position(query):
    x, y = query.select("x"), query.select("y")
    for call in (
        lambda: rk.fit(x, y),
        lambda: rk.fit(X, y),
        lambda: rk.fit(x, FRAME["y"]),
        lambda: rk.Stream().add(x, y),
        lambda: EXPECTED.score(x, y),
        lambda: EXPECTED.predict_interval(x, weights=np.ones(60)),
        *(
            lambda r=r: rk.fit("y ~ x", data=query, **{r: X**2})
            for r in ("weights", "groups", "offset", "time")
        ),
    ):
        with pytest.raises(rk.RidgeError, match=r"no fixed order.* collect\(\)"):
            call()
    assert_allclose(rk.fit("y ~ x", data=query, k=0).coef, EXPECTED.coef)
    assert EXPECTED.score(query, "y").rmse == pytest.approx(EXPECTED.score(FRAME).rmse)


@pytest.mark.parametrize(
    "query",
    [
        LAZY.filter(pl.col("key") >= 0).with_columns(n=pl.col("key").n_unique()),
        LAZY.group_by("key", maintain_order=True).mean(),
        LAZY.sort("x", descending=True, maintain_order=True),
    ],
    ids=["filter", "group_by", "sort"],
)
def test_ordered_query_is_matched_by_position(query):
    assert_allclose(np.ravel(rk.fit(query.select("x"), query.select("y"), k=0).coef), EXPECTED.coef)


def test_shuffled_dask_frame_is_scored_in_one_order():
    left, right = (dd.from_pandas(FRAME.drop(name).to_pandas(), npartitions=2) for name in "yx")
    # A disk shuffle reorders its rows only by timing, so force a reordering.
    merged = left.merge(right, on="key").map_partitions(lambda partition: partition.sample(frac=1))
    assert EXPECTED.score(merged).rmse == pytest.approx(EXPECTED.score(FRAME).rmse)
    for call in (lambda: EXPECTED.score(merged[["x"]], merged.y), lambda: rk.fit(X, merged.y)):
        with pytest.raises(rk.RidgeError, match="no fixed order"):
            call()
