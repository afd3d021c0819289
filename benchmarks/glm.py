"""Generalized linear models: agreement with peers, accuracy on real data, and speed.

    python -m benchmarks.glm [job ...] [--quick]

With no job, all are run. The exit status is 1 if a measurement misses its target.
"""

import argparse
import sys
import warnings

import numpy as np
from scipy import special
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, PoissonRegressor
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ridgekit as rk
from benchmarks import timing
from benchmarks.real_data.tables import CLASSIFICATION_TABLES, Table

# The default rule was chosen on CLASSIFICATION_TABLES and seven other tables, before any run on these.
HELD_OUT_CLASSIFICATION_TABLES = [
    Table("ISLR", "Default", "default"),
    Table("ISLR", "College", "Private"),
    Table("AER", "CreditCard", "owner"),
    Table("AER", "HealthInsurance", "insurance"),
    Table("modeldata", "pd_speech", "class"),
    Table("modeldata", "stackoverflow", "Remote"),
]

POPULATIONS = {
    "binomial": [
        Table("ISLR", "OJ", "Purchase", "PriceDiff LoyalCH SpecialCH SpecialMM WeekofPurchase"),
        Table("ISLR", "Smarket", "Direction", "Lag1 Lag2 Lag3 Volume"),
        Table(
            "modeldata",
            "attrition",
            "Attrition",
            "Age MonthlyIncome DistanceFromHome OverTime YearsAtCompany",
        ),
        Table("modeldata", "credit_data", "Status", "Seniority Time Age Records Income Amount"),
        Table("DAAG", "spam7", "yesno"),
        Table("MASS", "Pima.te", "type"),
    ],
    "poisson": [
        Table("AER", "NMES1988", "visits", "hospital chronic age gender school insurance"),
        Table("Ecdat", "VietNamI", "pharvis", "lnhhexp age sex educ illness illdays"),
        Table("wooldridge", "crime1", "narr86", "pcnv ptime86 qemp86 inc86 black hispan"),
        Table("AER", "DoctorVisits", "visits", "gender age income illness reduced health"),
    ],
    "multinomial": [
        Table("ISLR", "Wage", "education", "year age wage jobclass health"),
        Table("ggplot2", "diamonds", "cut", "carat depth table"),
    ],
}
MIN_COVERAGE_BY_ROW_COUNT = {50: 0.95, 200: 0.94, 1000: 0.93}


def report_measurement(name, value, is_met, target):
    print(f"{name:<58} {value:9.3g}  ({target}){'' if is_met else '  MISSED'}", flush=True)
    if not is_met:
        timing.missed_targets.append(name)


def simulate_data(family, n, p, seed=0):
    """Return columns with correlation 0.5 and nonzero means, and a response that they partly explain."""
    X, _ = timing.make_regression(n, p, seed=seed)
    rng = np.random.default_rng(seed + 1)
    eta = X @ rng.standard_normal((p, 4))
    eta = (eta - eta.mean(axis=0)) / eta.std(axis=0)
    if family == "multinomial":
        return X, (eta + rng.gumbel(size=eta.shape)).argmax(axis=1)
    if family == "poisson":
        return X, rng.poisson(np.exp(0.5 * eta[:, 0]))
    return X, 1 * (rng.random(n) < special.expit(1.5 * eta[:, 0]))


def check_agreement(quick):
    """Compare coefficients with scikit-learn and glum at equal penalties. The tests compare with R."""
    from glum import GeneralizedLinearRegressor

    for family in "binomial", "poisson", "multinomial":
        X, y = simulate_data(family, 2000, 30)
        model, solver_options = (
            rk.fit(X, y, family=family, k=20.0, scale=False),
            {"solver": "newton-cholesky", "tol": 1e-13},
        )
        penalty = rk.convert_k(model, to="sklearn")
        peer = (
            PoissonRegressor(alpha=penalty, **solver_options)
            if family == "poisson"
            else LogisticRegression(C=penalty, **solver_options)
        )
        pairs = {"scikit-learn": (model, peer)}
        for fitted_model in (model, rk.fit(X, y, family=family, k=0.02)) * (family != "multinomial"):
            is_scaled = fitted_model is not model
            settings = {
                "alpha": rk.convert_k(fitted_model, to="glum"),
                "scale_predictors": is_scaled,
                "gradient_tol": 1e-12,
            }
            pairs["glum" + ", scaled" * is_scaled] = (
                fitted_model,
                GeneralizedLinearRegressor(family=family, l1_ratio=0, **settings),
            )
        for name, (fitted_model, peer_model) in pairs.items():
            error = (
                np.abs(fitted_model.coef - peer_model.fit(X, y).coef_.squeeze()).max()
                / np.abs(fitted_model.coef).max()
            )
            report_measurement(f"{family}: difference from {name}", error, error <= 1e-7, "≤ 1e-7")


def check_leave_one_out(quick):
    """Compare the approximate leave-one-out log loss with exact refits, on 100 rows of each table."""
    for table in CLASSIFICATION_TABLES[:3] if quick else CLASSIFICATION_TABLES:
        X, y = table.load_arrays()
        rows = np.random.default_rng(0).permutation(len(y))[:100]
        X, y = X[rows], y[rows]
        X = StandardScaler().fit_transform(X)
        model = rk.fit(X, y, family="binomial", scale=False)
        train_masks = ~np.eye(100, dtype=bool)
        refits = [
            rk.fit(X[mask], y[mask], family="binomial", k=model.k, scale=False).predict(X[~mask])[0]
            for mask in train_masks
        ]
        error = abs(model.held_out.log_loss - log_loss(y, refits))
        report_measurement(f"{table}: error of the held-out log loss", error, error <= 0.02, "≤ 0.02")


def _build_logistic_cv(**options):
    return make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss", **options))


def compare_log_loss(quick):
    """Report held-out log loss ÷ that of a scaled `LogisticRegressionCV`, for 60, 200 and 800 rows."""
    for name, tables in ("listed", CLASSIFICATION_TABLES), ("other", HELD_OUT_CLASSIFICATION_TABLES):
        ratios = {}
        for table_index, table in enumerate(tables):
            X, y = table.load_arrays()
            for n in (n for n in (60, 200, 800) if n + 100 <= len(y)):
                rng, losses = np.random.default_rng([1, table_index, n]), []
                while len(losses) < (3 if quick else 12):
                    train, test = np.split(rng.permutation(len(y))[: n + 3000], [n])
                    if 5 <= y[train].sum() <= n - 5:
                        predictions = rk.fit(X[train], y[train], family="binomial").predict(X[test])
                        peer_predictions = (
                            _build_logistic_cv(max_iter=500).fit(X[train], y[train]).predict_proba(X[test])
                        )
                        losses.append([log_loss(y[test], predictions), log_loss(y[test], peer_predictions)])
                ratios[f"{table}, n = {n}"] = np.divide(*np.mean(losses, axis=0))
        values, worst = np.array(list(ratios.values())), max(ratios, key=ratios.get)
        mean = np.exp(np.log(values).mean())
        report_measurement(
            f"{name} tables: geometric mean of {len(values)} cells", mean, mean <= 1, "≤ 1, aiming for 0.97"
        )
        print(f"  median {np.median(values):.3f}; worst {ratios[worst]:.3f}, {worst}")


def _load_population(family, table):
    X, y = table.load_arrays()
    return X, np.unique(table.load_frame()[1], return_inverse=True)[1] if family == "multinomial" else y


def _sample_rows(family, X, y, n, sample_count, rng):
    """Yield samples with no constant column, and at least 3 rows per class (Poisson: zero or positive)."""
    strata = y > 0 if family == "poisson" else y
    while sample_count:
        rows = rng.integers(len(y), size=n)
        if (
            min(np.count_nonzero(strata[rows] == stratum) for stratum in np.unique(strata)) >= 3
            and np.ptp(X[rows], axis=0).all()
        ):
            sample_count -= 1
            yield rows


def measure_coverage(quick):
    """Measure how often default 95% intervals cover a full table's ML slopes and its means at 20 rows."""
    for family, tables in POPULATIONS.items():
        for n, target in MIN_COVERAGE_BY_ROW_COUNT.items():
            slope_coverages, mean_coverages, is_separated = [], [], []
            for table in tables:
                (X, y), rng = _load_population(family, table), np.random.default_rng(n)
                population_fit, new_rows = rk.fit(X, y, family=family, k=0), X[rng.integers(len(y), size=20)]
                truth, mean = population_fit.coef.ravel(), population_fit.predict(new_rows).T.ravel()
                for rows in _sample_rows(family, X, y, n, 30 if quick else 200, rng):
                    model = rk.fit(X[rows], y[rows], family=family)
                    limits, mean_limits = model.conf_int(), model.predict_interval(new_rows)
                    limits = limits[limits.index.get_level_values(-1) != "Intercept"]
                    slope_coverages.append(np.mean((limits["lower"] <= truth) & (truth <= limits["upper"])))
                    mean_coverages.append(
                        np.mean((mean_limits["lower"] <= mean) & (mean <= mean_limits["upper"]))
                    )
                    is_separated.append(any("does not exist" in note for note in model.notes))
            for name, coverages in ("slopes", slope_coverages), ("means", mean_coverages):
                tolerance = 2 * np.std(coverages) / np.sqrt(len(coverages)) * quick
                report_measurement(
                    f"{family}, n = {n}: {name} covered",
                    np.mean(coverages),
                    np.mean(coverages) + tolerance >= target,
                    f"≥ {target}",
                )
            if any(is_separated):
                posterior_coverage = np.array(slope_coverages)[is_separated].mean()
                print(
                    f"  {np.mean(is_separated):.0%} were separated: "
                    f"there the posterior covered {posterior_coverage:.3f}"
                )


def measure_strong_effect_coverage(quick):
    """Measure the coverage of strong logistic slopes at 200 × 30, where maximum likelihood is biased."""
    for count, slope in (1, 3.0), (3, 1.5), (10, 0.8):
        rng, coverages = np.random.default_rng(count), []
        truth = np.where(np.arange(30) < count, slope, 0.0)
        for _ in range(100 if quick else 400):
            X = rng.standard_normal((200, 30))
            limits = rk.fit(X, rng.random(200) < special.expit(X @ truth), family="binomial").conf_int()[1:]
            coverages.append((limits["lower"] <= truth) & (truth <= limits["upper"]))
        strong, null = np.split(np.mean(coverages, axis=0), [count])
        name = f"{count} slopes of {slope}: covered (the zero slopes: {null.mean():.3f})"
        report_measurement(name, strong.mean(), strong.mean() >= 0.93, "≥ 0.93")


def measure_test_size(quick):
    """Measure the rejection rate of the 5% overall test, for real responses permuted against the rows.

    Where the first column is above its mean, counts are also randomly zeroed or doubled, which preserves
    their mean.
    """
    for family, tables in POPULATIONS.items():
        for n in 50, 200, 1000:
            sizes = []
            for table in tables:
                (X, y), rng, rejected = _load_population(family, table), np.random.default_rng(n), []
                for rows in _sample_rows(family, X, y, n, 100 if quick else 500, rng):
                    x, response = X[rows], rng.permutation(y[rows])
                    if family == "poisson":
                        overdispersed = np.where(
                            x[:, 0] > x[:, 0].mean(), 2 * response * rng.integers(2, size=n), response
                        )
                        response = overdispersed if overdispersed.any() else response
                    rejected.append(rk.fit(x, response, family=family, k=np.inf).overall_test.p_value < 0.05)
                sizes.append(np.mean(rejected))
            is_met = np.mean(sizes) <= 0.06 and max(sizes) <= 0.1
            report_measurement(
                f"{family}, n = {n}: size (worst table {max(sizes):.3f})",
                np.mean(sizes),
                is_met,
                "≤ 0.06, each ≤ 0.10",
            )


def _compare_speed(family, n, p, target, quick):
    n, p = (n // 10, p) if quick and n > p else (n, p // 10 if quick else p)
    X, y = simulate_data(family, n + 2000, p)
    (X, X_test), (y, y_test) = np.split(X, [n]), np.split(y, [n])
    if family == "poisson":
        from glum import GeneralizedLinearRegressorCV

        grid = GridSearchCV(
            PoissonRegressor(), {"alpha": np.logspace(-5, 1, 10)}, scoring="neg_mean_poisson_deviance"
        )
        glum = GeneralizedLinearRegressorCV(family=family, l1_ratio=0, n_alphas=10, scale_predictors=True)
        peers, loss = [make_pipeline(StandardScaler(), grid), glum], mean_poisson_deviance
    else:
        peers, loss = [_build_logistic_cv()], log_loss
    ridgekit_seconds, *peer_seconds = timing.measure_median_times(
        lambda: rk.fit(X, y, family=family), *(lambda peer=peer: peer.fit(X, y) for peer in peers)
    )
    peer, megabytes = (
        peers[np.argmin(peer_seconds)],
        timing.measure_peak_megabytes(lambda: rk.fit(X, y, family=family)),
    )
    timing.report_speedup(
        f"{family}, {n:,} × {p:,}", ridgekit_seconds, min(peer_seconds), target, megabytes=megabytes
    )
    peer_predictions = peer.predict(X_test) if family == "poisson" else peer.predict_proba(X_test)
    ratio = loss(y_test, rk.fit(X, y, family=family).predict(X_test)) / loss(y_test, peer_predictions)
    print(f"  held-out loss {ratio:.4f} of the peer's; X has {X.nbytes / 1e6:,.0f} MB")


JOBS = {
    "agreement": check_agreement,
    "leave-out": check_leave_one_out,
    "prediction": compare_log_loss,
    "coverage": measure_coverage,
    "strong-effects": measure_strong_effect_coverage,
    "size": measure_test_size,
    "speed-tall": lambda quick: _compare_speed("binomial", 100_000, 100, 8, quick),
    "speed-broad": lambda quick: _compare_speed("binomial", 20_000, 500, 10, quick),
    "speed-wide": lambda quick: _compare_speed("binomial", 500, 10_000, 10, quick),
    "speed-poisson": lambda quick: _compare_speed("poisson", 100_000, 100, 4, quick),
    "speed-multinomial": lambda quick: _compare_speed("multinomial", 100_000, 100, 4, quick),
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", help=", ".join(JOBS))
    parser.add_argument("--quick", action="store_true", help="fewer draws and smaller data")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()!r}")
    warnings.filterwarnings("ignore", module="sklearn|glum")
    for job in args.jobs or JOBS:
        print(f"\n{job}")
        JOBS[job](args.quick)
    return bool(timing.missed_targets)


if __name__ == "__main__":
    sys.exit(main())
