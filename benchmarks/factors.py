"""The default's separate k for factors with many levels, on real tables that did not set its threshold.

    python -m benchmarks.factors

For each table, it prints the test error over that of a single k, and the coverage of the default intervals.
"""

from unittest.mock import patch

import numpy as np
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error

import ridgekit as rk
from benchmarks.real_data.tables import Table

# The first predictor is the factor.
TABLES = [
    ("gaussian", Table("Ecdat", "Males", "wage", "industry school exper union maried")),
    ("gaussian", Table("Ecdat", "SumHes", "sr", "country year gdp pop")),
    ("gaussian", Table("causaldata", "gapminder", "lifeExp", "country year gdpPercap")),
    ("gaussian", Table("mlmRev", "star", "math", "birthq read sx ses exp")),
    ("gaussian", Table("openintro", "mlb_players_18", "R", "team games H walks HR")),
    (
        "gaussian",
        Table("causaldata", "scorecard", "earnings_med", "state_abbr year pred_degree_awarded_ipeds"),
    ),
    ("binomial", Table("lme4", "VerbAgg", "r2", "item Anger Gender")),
    ("binomial", Table("carData", "MplsStops", "personSearch", "neighborhood problem gender lat")),
    ("binomial", Table("modeldata", "lending_club", "Class", "addr_state int_rate term revol_util")),
    ("poisson", Table("openintro", "mlb_players_18", "doubles", "team games AB strike_outs")),
    ("poisson", Table("Ecdat", "Males", "exper", "industry year school maried")),
]
LOSSES = {"gaussian": mean_squared_error, "binomial": log_loss, "poisson": mean_poisson_deviance}
SAMPLE_COUNT, ROW_COUNTS = 10, (150, 600)


def measure_sample(family, X, y, row_count, seed, population_coefficients):
    """Return a row for the default and one for a single k: the test loss and the coverages."""
    train, test = np.split(np.random.default_rng(seed).permutation(len(y))[: row_count + 1500], [row_count])
    test = test[X.iloc[test, 0].isin(X.iloc[train, 0])]
    models = [rk.fit(X.iloc[train], y[train], family=family)]
    with patch("ridgekit.penalties.penalty.MIN_BAND_LEVEL_COUNT", np.inf):
        models.append(rk.fit(X.iloc[train], y[train], family=family))
    for model in models:
        limits = model.conf_int().loc[population_coefficients.index]
        slope_coverage = population_coefficients.between(limits["lower"], limits["upper"]).mean()
        row_coverage = np.nan
        if family == "gaussian":
            limits = model.predict_interval(X.iloc[test])
            row_coverage = np.mean((limits["lower"] <= y[test]) & (y[test] <= limits["upper"]))
        yield LOSSES[family](y[test], model.predict(X.iloc[test])), slope_coverage, row_coverage


def main():
    ratios = []
    print("table, rows: error ratio; slopes covered (single k); new rows covered (single k)")
    for family, table in TABLES:
        X, y = table.load_frame()
        y = (y == y.max()).to_numpy(float) if family == "binomial" else y.to_numpy(float)
        coefficients = rk.fit(X, y, family=family, k=1e-9).coefficients[X.select_dtypes("number").columns]
        for row_count in ROW_COUNTS:
            samples = [
                list(measure_sample(family, X, y, row_count, s, coefficients)) for s in range(SAMPLE_COUNT)
            ]
            default, single = np.mean(samples, axis=0)
            ratios.append(default[0] / single[0])
            coverages = "; ".join(f"{default[j]:.3f} ({single[j]:.3f})" for j in (1, 2))
            print(f"{table}, {row_count}: {ratios[-1]:.3f}; {coverages}", flush=True)
    print(f"geometric mean {np.exp(np.log(ratios).mean()):.3f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main()
