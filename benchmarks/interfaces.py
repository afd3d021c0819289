"""Time every feature through every interface, on shapes that were not used for tuning."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge

import ridgekit as rk
from benchmarks.timing import (
    assert_close,
    format_duration,
    make_regression,
    measure_median_times,
    report_speedup,
    run_python,
)
from ridgekit.sklearn import RidgeClassifier, RidgeRegressor

SHAPES = [(37, 6), (7_300, 41), (130_000, 67), (260, 2_600)]
LONGLEY_PATH = str(Path(__file__).parents[1] / "examples" / "longley.csv")


def build_interfaces(X, y):
    """Map each interface's name to its fit function and to `X` in the container that it predicts from."""
    names = [f"x{j}" for j in range(X.shape[1])]
    frame, polars_frame = (
        pd.DataFrame(X, columns=names),
        pl.DataFrame(np.asfortranarray(X), names, orient="row"),
    )
    table = frame.assign(y=y)
    containers = {"C": X, "Fortran": np.asfortranarray(X), "float32": X.astype(np.float32), "pandas": frame}
    containers |= {
        "polars": polars_frame,
        "sparse": sp.csr_array(X * (np.random.default_rng(0).random(X.shape) < 0.1)),
    }
    interfaces = {name: (lambda x=x, **options: rk.fit(x, y, **options), x) for name, x in containers.items()}
    interfaces["formula"] = lambda **options: rk.fit("y ~ .", data=table, **options), table

    def fit_estimator(family="gaussian", groups=None, **options):
        estimator = RidgeClassifier() if family == "binomial" else RidgeRegressor(family=family, **options)
        return estimator.fit(X, y, groups=groups).fit_

    interfaces["estimator"] = fit_estimator, X
    return interfaces


def build_features(directory, p):
    """Map each feature's name to a callable of (fit function, rows). Most include a default fit."""
    model_path = directory / "model"
    rules = ("auto", 0.1, "loo", "cv", "gcv", "reml", "aicc", "cule", "trace", "vif")
    return {f"fit, k={k}": lambda fit, _, k=k: fit(k=k).coef for k in rules} | {
        "path": lambda fit, _: fit().path().coef,
        "path table": lambda fit, _: fit().path().table(),
        "compare_rules": lambda fit, _: fit().compare_rules(),
        "diagnose": lambda fit, _: str(fit().diagnose().summary()),
        "summary": lambda fit, _: str(fit().summary()),
        "posterior intervals": lambda fit, _: fit().conf_int(method="posterior"),
        "predict": lambda fit, x: fit().predict(x),
        "predict_interval": lambda fit, x: fit().predict_interval(x),
        "influence": lambda fit, _: fit().influence(),
        "simulate, 200": lambda fit, _: fit().simulate(replicates=200, beta=fit().coef),
        "save and load": lambda fit, _: (fit().save(model_path), rk.load(model_path)),
        "trace plot": lambda fit, _: fit().plot.trace(ax=Figure().subplots()),
        "report": lambda fit, _: fit().report(),
        "validate": lambda fit, _: fit().validate().r2,
        "groups": lambda fit, x: str(fit(groups=np.arange(x.shape[0]) // 5).summary()),
        "series": lambda fit, _: str(fit(serial=True).summary()),
        "impute": lambda fit, _: fit(missing="impute").coef,
        "bands": lambda fit, _: fit(bands=np.arange(p) % 3).coef,
        "smooth": lambda fit, _: fit(smooth=2).coef,
        "bounds": lambda fit, _: fit(lower=0).coef,
    }


def build_glm_features():
    return {
        "logistic": lambda fit, _: fit(family="binomial").coef,
        "logistic summary": lambda fit, _: str(fit(family="binomial").summary()),
        "Poisson": lambda fit, _: fit(family="poisson").coef,
    }


def benchmark_all_features():
    """Print a table of times. The baseline ("floor") is X'X and one eigh."""
    for n, p in SHAPES:
        X, y = make_regression(n, p, seed=n)
        interfaces = build_interfaces(X, y)
        (baseline_seconds,) = measure_median_times(
            lambda X=X: np.linalg.eigh(X.T @ X if len(X) > X.shape[1] else X @ X.T), seconds=0.1
        )
        print(
            f"\n{n:,} × {p:,}, floor {format_duration(baseline_seconds)}\n{'':20}"
            + "".join(f"{name:>10}" for name in interfaces)
        )
        with tempfile.TemporaryDirectory() as directory:
            print_timing_table(build_features(Path(directory), p), interfaces)
        print_timing_table(build_glm_features(), build_interfaces(X, 1.0 * (y > np.median(y))))


def print_timing_table(features, interfaces):
    for name, feature in features.items():
        cells = []
        for interface in interfaces.values():
            try:
                cells.append(
                    format_duration(*measure_median_times(partial(feature, *interface), seconds=0.05))
                )
            except rk.RidgeError:
                cells.append("refused")
        print(f"{name:20}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def benchmark_overheads():
    for n, p in [(700_000, 35), (60_000, 260)]:
        interfaces = build_interfaces(*make_regression(n, p))
        names = ["C", "Fortran", "pandas", "polars", "formula", "estimator"]
        durations = dict(
            zip(names, measure_median_times(*(interfaces[name][0] for name in names)), strict=True)
        )
        for name in names[2:]:
            array_seconds = durations["C" if name == "estimator" else "Fortran"]
            report_speedup(f"{name} against the array, {n:,} × {p}", durations[name], array_seconds, 1 / 1.3)


def benchmark_tensors():
    try:
        import torch
    except ImportError:
        print("PyTorch is not installed, so its tensors were not timed.")
        return
    X, y = make_regression(200_000, 100)
    tensor, response = torch.from_numpy(X), torch.from_numpy(y)
    durations = measure_median_times(lambda: rk.fit(tensor, response).coef, lambda: rk.fit(X, y).coef)
    report_speedup("A PyTorch tensor on the CPU against the array, 200,000 × 100", *durations, 1 / 1.1)


def benchmark_containers():
    """Time the other data containers against an in-memory array. There is no target."""
    import array_api_strict as xp
    import dask.array as da

    X, y = make_regression(1_500_000, 40)

    def fit_stream():
        stream = rk.Stream()
        for start in range(0, len(X), 50_000):
            stream.add(X[start : start + 50_000], y[start : start + 50_000])
        return stream.fit()

    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory, "rows.npy"), X)
        containers = {"memory map": np.load(path, "r"), "array API": xp.asarray(X)}
        containers["Dask, threads"] = da.from_array(X, (100_000, -1), name=False)
        functions = {name: lambda x=x: rk.fit(x, y) for name, x in containers.items()} | {
            "Stream": fit_stream
        }
        array_seconds, *durations = measure_median_times(lambda: rk.fit(X, y), *functions.values())
        for (name, function), seconds in zip(functions.items(), durations, strict=True):
            assert_close(function().coef, rk.fit(X, y).coef, 1e-9)
            report_speedup(f"{name} against the array, 1,500,000 × 40", seconds, array_seconds)


def benchmark_commands():
    """Time each command on a CSV file, including startup, against pandas.read_csv and RidgeCV."""
    peer_script = "import sys, pandas, sklearn.linear_model as m; t = pandas.read_csv(sys.argv[1])"
    for n, p in SHAPES:
        X, y = make_regression(n, p, seed=n)
        with tempfile.TemporaryDirectory() as directory:
            data_path, model_path, report_path = (
                str(Path(directory, name)) for name in ("rows.csv", "model", "page.html")
            )
            pl.from_numpy(X, orient="row").with_columns(y=y).write_csv(data_path, float_precision=5)
            command_lines = {
                name: (name, data_path, "--y", "y")
                for name in ("fit", "diagnose", "trace", "rules", "validate")
            }
            command_lines["fit --report"] = (
                *command_lines["fit"],
                "--report",
                report_path,
                "--save",
                model_path,
            )
            command_lines["predict"] = "predict", model_path, data_path
            functions = [partial(run_python, "-m", "ridgekit", *line) for line in command_lines.values()]
            functions.append(
                partial(run_python, "-c", f"{peer_script}; y = t.pop('y'); m.RidgeCV().fit(t, y)", data_path)
            )
            *durations, peer_seconds = measure_median_times(*functions, seconds=0.5)
            for name, seconds in zip(command_lines, durations, strict=True):
                report_speedup(f"ridgekit {name}, {n:,} × {p:,}", seconds, peer_seconds)


def benchmark_single_row():
    X, y = make_regression(1_000, 20)
    frame = pd.DataFrame(X).add_prefix("x")
    for container, rows in (("array", X), ("frame", frame)):
        row = rows[:1]
        models = rk.fit(rows, y), RidgeRegressor().fit(rows, y), Ridge().fit(rows, y)
        fit_seconds, estimator_seconds, peer_seconds = measure_median_times(
            *(lambda model=model, row=row: model.predict(row) for model in models), seconds=0.5
        )
        report_speedup(f"Predict one row, {container}", fit_seconds, peer_seconds, 2)
        report_speedup(f"Predict one row, {container}, estimator", estimator_seconds, peer_seconds, 2)


def benchmark_simulation():
    model = rk.fit(LONGLEY_PATH, "Employed")
    report_speedup(
        "10,000 replicates, against one second",
        measure_median_times(lambda: model.simulate(replicates=10_000))[0],
        1.0,
        0.8,
    )


def benchmark_startup():
    commands = [
        ("-c", "import sklearn.linear_model"),
        ("-c", "import pandas"),
        ("-c", "from ridgekit import fit"),
        ("-m", "ridgekit", "--help"),
        ("-m", "ridgekit", "fit", LONGLEY_PATH, "--y", "Employed"),
    ]
    sklearn_seconds, pandas_seconds, import_seconds, help_seconds, fit_seconds = measure_median_times(
        *(lambda command=command: run_python(*command) for command in commands)
    )
    report_speedup("Import fit, against sklearn.linear_model", import_seconds, sklearn_seconds, 4)
    report_speedup("ridgekit --help, against importing pandas", help_seconds, pandas_seconds, 1)
    report_speedup("ridgekit fit, against importing sklearn", fit_seconds, sklearn_seconds, 1)
