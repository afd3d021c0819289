"""Round trips through the model file, and the validation of corrupt files."""

import io
import json
import os
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ridgekit as rk
from ridgekit import storage
from ridgekit.errors import InputError, ModelFileError, NotAvailableError
from ridgekit.storage.statistics import MAX_TARGETS_WITH_STATISTICS


def to_bytes(fit):
    return fit._serialize(True)


def from_bytes(serialized):
    return rk.Fit(storage.deserialize_model(serialized))


def simulate_data(n, p, targets=None, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 3
    Y = X[:, :3] @ rng.normal(size=(3, targets or 1)) + rng.normal(size=(n, targets or 1))
    return X, Y if targets else Y[:, 0]


def make_crop_table(n=48):
    X, y = simulate_data(n, 3)
    table = pd.DataFrame({"rain": X[:, 0] + 9, "sun": X[:, 1], "wind": X[:, 2], "crop": y})
    index = np.arange(n)
    return table.assign(
        soil=np.array(["clay", "loam", "sand"])[index % 3], farm=index // 4, area=1.0 + index % 5
    )


def serialize_and_load(model):
    return from_bytes(to_bytes(model))


def assert_same_results(model, loaded, new_rows, rtol=1e-9):
    assert_array_equal(loaded.predict(new_rows), model.predict(new_rows))
    assert_array_equal(loaded.coef, model.coef)
    assert_array_equal(loaded.k, model.k)
    assert (loaded.n, loaded.rank, loaded.names) == (model.n, model.rank, model.names)
    assert str(loaded.summary()) == str(model.summary())
    queries = [
        lambda m: m.conf_int(0.99),
        lambda m: m.predict_interval(new_rows),
        lambda m: m.predict_interval(new_rows, of="mean"),
        lambda m: m.at(0.3).predict(new_rows),
        lambda m: m.path([0.01, 1.0]).coef,
        lambda m: m.diagnose().vif,
    ]
    for query in queries:
        try:
            expected = query(model)
        except NotAvailableError:
            with pytest.raises(NotAvailableError):
                query(loaded)
        else:
            assert_allclose(query(loaded), expected, rtol=rtol)


OPTIONS = {
    "default": lambda n, p: {},
    "no intercept": lambda n, p: {"intercept": False},
    "unscaled": lambda n, p: {"scale": False, "k": 2.0},
    "infinite k": lambda n, p: {"k": np.inf},
    "folds": lambda n, p: {"cv": 4},
    "weights": lambda n, p: {"weights": np.arange(n) % 4 / 3},
    "counts": lambda n, p: {"weights": 1 + np.arange(n) % 3, "counts": True},
    "penalty": lambda n, p: {"unpenalized": [1], "penalty_factors": 1.0 + np.arange(p), "towards": 0.1},
    "groups": lambda n, p: {"groups": np.arange(n) // 3, "unpenalized": [0, 2]},
    "groups, no intercept": lambda n, p: {
        "groups": np.arange(n) // 3,
        "intercept": False,
        "unpenalized": [2],
    },
}


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("shape", [(60, 5), (24, 24), (24, 70)])
def test_round_trip_preserves_results(shape, options):
    X, y = simulate_data(*shape)
    model = rk.fit(X, y, **OPTIONS[options](*shape))
    loaded = serialize_and_load(model)
    assert_same_results(model, loaded, simulate_data(4, shape[1], seed=1)[0], rtol=1e-7)
    assert_same_results(loaded, serialize_and_load(loaded), X[:2], rtol=1e-10)


@pytest.mark.parametrize(
    "formula", ["crop ~ log(rain) + soil * sun + poly(wind, 2)", "crop ~ 0 + soil + rain"]
)
@pytest.mark.parametrize("options", [{}, {"coding": "treatment"}, {"groups": "farm", "unpenalized": "soil"}])
def test_formulas_and_factors(formula, options, tmp_path):
    table = make_crop_table()
    table.loc[2, "rain"] = np.nan
    model = rk.fit(formula, data=table, weights="area", **options)
    model.save(tmp_path / "crop.model")
    assert [path.name for path in tmp_path.iterdir()] == ["crop.model"]
    loaded = rk.load(tmp_path / "crop.model")
    assert_same_results(model, loaded, table.head(6))
    pd.testing.assert_frame_equal(loaded.curve, model.curve)


@pytest.mark.parametrize("options", [{}, {"shared_k": True}, {"groups": np.arange(60) // 3}, {"cv": 3}])
def test_multiple_targets(options):
    X, Y = simulate_data(60, 5, targets=3)
    model = rk.fit(X, Y, **options)
    loaded = serialize_and_load(model)
    assert_same_results(model, loaded, X[:3])
    assert_same_results(model.target(2), loaded.target(2), X[:3])
    assert_same_results(model.target(1), serialize_and_load(loaded.target(1)), X[:3])


def test_cluster_intervals_of_too_many_targets_raise(monkeypatch):
    monkeypatch.setattr("ridgekit.storage.statistics._MAX_OPERATIONS", 0)
    X, Y = simulate_data(60, 4, targets=MAX_TARGETS_WITH_STATISTICS + 1)
    model = rk.fit(X, Y, k=0.1, groups=np.arange(60) // 3)
    loaded = serialize_and_load(model)
    assert str(loaded.summary()) == str(model.summary())
    with pytest.raises(NotAvailableError, match="saved model"):
        loaded.conf_int()


def test_groups_are_preserved_at_another_k():
    X, y = simulate_data(60, 4)
    model = rk.fit(X, y, groups=np.arange(60) // 3)
    loaded = serialize_and_load(model)
    with pytest.raises(NotAvailableError, match="saved model"):
        loaded.at("auto")
    assert_allclose(loaded.at(0.5).conf_int(), model.conf_int(), rtol=1e-9)
    assert np.isnan(loaded.compare_rules().loc["auto", "k"])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scale", [True, False])
def test_ill_scaled_and_ill_conditioned_data_preserve_precision(intercept, scale):
    X, y = simulate_data(80, 6)
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    X = X * [1, 1, 1e-9, 1e9, 1, 1] + [0, 0, 0, 0, 1e8 * intercept, 0]
    model = rk.fit(X, y, k=0, intercept=intercept, scale=scale, groups=np.arange(80) // 2)
    loaded = serialize_and_load(model)
    assert loaded.rank == model.rank == 6
    # With a condition number of 1e7, rounding changes each estimate by about 1e-9 of its uncertainty.
    expected = model.conf_int().to_numpy()
    interval_width = expected[:, 2:] - expected[:, 1:2]
    assert_allclose((loaded.conf_int() - expected) / interval_width, 0, atol=1e-8)
    assert_allclose((loaded.at(0).coef - model.coef) / interval_width[-6:, 0], 0, atol=1e-8)


def test_longley(longley):
    model = rk.fit("Employed ~ .", data=longley)
    assert_same_results(model, serialize_and_load(model), longley, rtol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("case", ["dependent", "constant", "all constant", "repeated rows"])
def test_rank_deficient_data(case, intercept):
    X, y = simulate_data(10, 30) if case == "repeated rows" else simulate_data(40, 5)
    if case == "repeated rows":
        X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    elif case == "dependent":
        X[:, 4] = X[:, 0] - 2 * X[:, 1]
    else:
        X[:, 0 if case == "all constant" else 4 :] = 7.0
    model = rk.fit(X, y, intercept=intercept)
    assert_same_results(model, serialize_and_load(model), X[:3], rtol=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
def test_perfect_fit_preserves_zero_variance(intercept):
    X, _ = simulate_data(30, 5)
    X[:, 4] = X[:, 0] + X[:, 1]
    model = rk.fit(X, X @ np.arange(1.0, 6), intercept=intercept)
    loaded = serialize_and_load(model)
    assert loaded.sigma2 == model.sigma2 == 0
    assert loaded.notes == model.notes


def test_stream_round_trip():
    X, y = simulate_data(60, 5)
    stream = rk.Stream()
    for batch in np.array_split(np.arange(60), 20):
        stream.add(X[batch], y[batch])
    model = stream.fit()
    assert_same_results(model, serialize_and_load(model), X[:3])


@pytest.mark.parametrize("shape", [(200, 20), (20, 200)])
def test_small_sparse_data(shape):
    X = sparse.random_array(shape, density=0.3, rng=0, format="csr")
    model = rk.fit(X, X @ np.ones(shape[1]) + simulate_data(shape[0], 3)[1])
    assert_same_results(model, serialize_and_load(model), X[:3])


@pytest.mark.parametrize("options", [{}, {"intercept": False, "unpenalized": [0]}])
def test_sparse_data_without_a_spectrum(options):
    X = sparse.random_array((6100, 6050), density=2e-3, rng=0, format="csr")
    model = rk.fit(X, simulate_data(6100, 3, targets=2)[1], k=1.0, **options)
    loaded = serialize_and_load(serialize_and_load(model))
    assert_array_equal(loaded.predict(X[:5]), model.predict(X[:5]))
    assert str(loaded.summary()) == str(model.summary())
    assert loaded.target(1).r2 == pytest.approx(model.target(1).r2, rel=1e-12)
    for query in (loaded.conf_int, loaded.diagnose, lambda: loaded.at(2.0), lambda: loaded.path([1.0]).coef):
        with pytest.raises(NotAvailableError):
            str(query())


def test_oversized_sparse_gram_factor_is_omitted():
    X = sparse.random_array((400, 100_000), density=2e-4, rng=0, format="csr")
    model = rk.fit(X, simulate_data(400, 3)[1], k=1.0)
    serialized = to_bytes(model)
    loaded = from_bytes(serialized)
    assert len(serialized) < 4e6
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert loaded.r2 == pytest.approx(model.r2, rel=1e-8)
    assert loaded.notes == model.notes


@pytest.mark.parametrize("cross_products", [None, True])
def test_modified_rows_leave_no_weaker_default(cross_products):
    X, y = simulate_data(40_000, 4)
    model = rk.fit(X, y)
    X *= 2
    loaded = from_bytes(model._serialize(cross_products))
    for query in (
        loaded.conf_int,
        loaded.summary,
        lambda: loaded.predict_interval(X[:2]),
        lambda: loaded.overall_test,
    ):
        with pytest.raises(NotAvailableError):
            query()


@pytest.mark.parametrize("shape", [(12, 40), (12, 12), (40, 5)])
def test_equal_cross_products_give_equal_gram_factors(shape):
    X, y = simulate_data(*shape)
    n = len(y)
    rng = np.random.default_rng(1)
    basis, other_basis = (np.linalg.qr(np.c_[np.ones(n), rng.normal(size=(n, n - 1))]).Q for _ in range(2))
    rotation = 1 / n + basis[:, 1:] @ other_basis[:, 1:].T
    files = [
        np.load(io.BytesIO(to_bytes(rk.fit(A, b, k=1.0)))) for A, b in ((X, y), (rotation @ X, rotation @ y))
    ]
    for name in ("root", "z", "remainder", "lengths"):
        assert_allclose(*(file[f"parts/0/{name}"] for file in files), atol=1e-9)


def test_file_is_independent_of_cached_statistics():
    model = rk.fit(*simulate_data(12, 40))
    before = to_bytes(model)
    model.cov("hc3"), model.influence()
    assert to_bytes(model) == before


def test_methods_that_need_training_rows_raise():
    loaded = serialize_and_load(rk.fit(*simulate_data(30, 4)))
    for query in (loaded.influence, lambda: loaded.at("loo"), lambda: loaded.conf_int(method="hc3")):
        with pytest.raises(NotAvailableError, match="saved model"):
            query()


def test_failed_save_preserves_existing_file(tmp_path, monkeypatch):
    model, path = rk.fit(*simulate_data(30, 4)), tmp_path / "model"
    path.write_text("old")

    def raise_disk_full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(InputError, match="directory does not exist"):
        model.save(tmp_path / "absent" / "model")


@pytest.fixture(scope="module")
def serialized():
    return to_bytes(
        rk.fit("crop ~ rain + soil", data=make_crop_table(), groups="farm", towards={"rain": 1.0})
    )


def patch_archive(serialized, header=(), compression=zipfile.ZIP_STORED, **members):
    """Return `serialized` with the `header` fields and the `members` replaced. None deletes a member."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(serialized)) as source, zipfile.ZipFile(file, "w") as output:
        fields = json.loads(source.read("model.json"))
        for name, value in dict(header).items():
            (fields if name in fields else fields["parts"][0])[name] = value
        output.writestr("model.json", json.dumps(fields))
        for name in source.namelist()[1:]:
            value = members.get(name.removesuffix(".npy").removeprefix("parts/0/"), source.read(name))
            if isinstance(value, np.ndarray):
                np.save(buffer := io.BytesIO(), value)
                value = buffer.getvalue()
            if value is not None:
                output.writestr(name, value, compression)
    return file.getvalue()


def test_other_file_formats_are_rejected(tmp_path):
    np.savez_compressed(npz_file := io.BytesIO(), slopes=np.ones(3))
    for content in (b"", b"a,b\n1,2\n", pickle.dumps({"k": 1}), npz_file.getvalue()):
        (tmp_path / "other").write_bytes(content)
        with pytest.raises(ModelFileError, match=r"other.*not a ridgekit model"):
            rk.load(tmp_path / "other")
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(ModelFileError, match="Cannot open"):
            rk.load(path)


def test_newer_version_is_rejected(serialized):
    with pytest.raises(ModelFileError, match=r"version 4 .* Upgrade ridgekit"):
        from_bytes(patch_archive(serialized, {"version": 4}, zipfile.ZIP_DEFLATED))


def test_unknown_required_feature_is_named(serialized):
    with pytest.raises(ModelFileError, match=r"uses 'kernel', .* Upgrade ridgekit"):
        from_bytes(patch_archive(serialized, {"requires": ["kernel"]}))


def test_truncated_or_corrupted_file_is_rejected_or_loads_unchanged(serialized):
    for length in range(0, len(serialized), 97):
        with pytest.raises(ModelFileError):
            from_bytes(serialized[:length])
    expected = from_bytes(serialized).conf_int()
    for index in range(0, len(serialized), 23):
        corrupted = bytearray(serialized)
        corrupted[index] ^= 0x55
        try:
            loaded = from_bytes(bytes(corrupted))
        except ModelFileError:
            continue
        assert loaded.conf_int().equals(expected)


def test_every_field_and_array_is_validated(serialized):
    with zipfile.ZipFile(io.BytesIO(serialized)) as archive:
        header = json.loads(archive.read("model.json"))
    for name in [*header, *header["parts"][0]]:
        with pytest.raises(ModelFileError):
            from_bytes(patch_archive(serialized, {name: [1.5]}))
    for name in header["arrays"]:
        for invalid in (None, np.ones((7, 7, 7))):
            with pytest.raises(ModelFileError, match="damaged"):
                from_bytes(patch_archive(serialized, **{name.removeprefix("parts/0/"): invalid}))


def make_oversized_array_header():
    description = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), description)
    return file.getvalue()


@pytest.mark.parametrize(
    "change",
    [
        {"k": np.array([-1.0])},
        {"k": np.array([np.nan])},
        {"k": np.array([None])},
        {"slopes": np.full((4, 1), np.inf)},
        {"slopes": np.ones((3, 1))},
        {"weight": np.array(0.0)},
        {"lengths": np.full(4, 1e300)},
        {"root": make_oversized_array_header()},
        {"root": bytes(10**7), "compression": zipfile.ZIP_DEFLATED},
        {"header": {"rows": 1}},
        {"header": {"groups": 10**15}},
        {"header": {"responses": ["a", "b"]}},
        {"header": {"encoder": {}}},
    ],
)
def test_inconsistent_files_are_rejected(serialized, change):
    with pytest.raises(ModelFileError, match="damaged"):
        from_bytes(patch_archive(serialized, **change))


@pytest.mark.parametrize("seed", range(8))
def test_repeated_wide_rows_with_large_mean_preserve_rank(seed):
    X, y = simulate_data(8, 50, seed=seed)
    model = rk.fit(np.tile(X + 30, (2, 1)), np.r_[y, y + 0.1], unpenalized=[0])
    assert serialize_and_load(model).rank == model.rank == 7


@pytest.mark.skipif(os.name != "posix", reason="these are POSIX permissions")
def test_overwriting_preserves_file_permissions(cement, write_csv):
    (path := write_csv("")).chmod(0o664)
    rk.fit(cement, "y").save(path)
    assert path.stat().st_mode & 0o777 == 0o664
