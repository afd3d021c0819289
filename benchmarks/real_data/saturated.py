"""Fits with few or no residual degrees of freedom, and data with a subspace projected out."""

import numpy as np

import ridgekit as rk
from benchmarks.real_data import tables
from benchmarks.real_data.measurements import Measurement, extract_limits, is_covered

SPECTRA = tables.Table("modeldata", "meats", "fat", "- water protein")


def simulate_projected_noise(rng, confounds):
    """Return 60 × 200 pure noise and a response, both with the columns of `confounds` regressed out."""
    noise = rng.standard_normal((60, 201))
    noise -= confounds @ np.linalg.lstsq(confounds, noise)[0]
    return noise[:, 1:], noise[:, 0]


PROJECTIONS = {
    "centred within three runs": (lambda rng: np.repeat(np.eye(3), 20, axis=0), True),
    "cleared of two confounds": (lambda rng: np.c_[np.ones(60), rng.standard_normal((60, 2))], True),
    "centred, with no intercept": (lambda rng: np.ones((60, 1)), False),
}


def _fit_projected_noise(sampler, name):
    make_confounds, intercept = PROJECTIONS[name]
    return [
        rk.fit(*simulate_projected_noise(rng, make_confounds(rng)), intercept=intercept)
        for rng in sampler.make_generators(150, name)
    ]


def measure_projected_inference(sampler):
    for name in PROJECTIONS:
        fits = _fit_projected_noise(sampler, name)
        rejected = [[fit.overall_test.p_value <= 0.05] for fit in fits]
        yield Measurement.from_draws(f"Noise {name}: size of the 5% test", rejected, high=0.09)
        yield Measurement.from_draws("  σ, which is 1", [[np.sqrt(fit.sigma2)] for fit in fits], 0.7, 1.2)


def measure_projected_held_out_r2(sampler):
    for name in PROJECTIONS:
        results = [[fit.held_out.r2] for fit in _fit_projected_noise(sampler, name)]
        yield Measurement.from_draws(f"Noise {name}: held-out R²", results, -0.1, 0.1)


def measure_duplicate_row(sampler):
    (x, y), ratios = SPECTRA.load_arrays(), []
    for rng in sampler.make_generators(30, "repeated row"):
        rows = rng.choice(np.unique(x, axis=0, return_index=True)[1], 60, replace=False)
        duplicate_fit = rk.fit(x[[*rows, rows[0]]], np.r_[y[rows], y[rows[0]] + 0.01])
        ratios.append([np.sqrt(duplicate_fit.sigma2 / rk.fit(x[rows], y[rows]).sigma2)])
    yield Measurement.from_draws(
        "60 spectra, one entered again with y + 0.01: σ ÷ σ before", ratios, 0.9, 1.1
    )


def simulate_markers(rng, n, p, family_count=20):
    """Simulate genetic markers of related lines, and a trait with heritability 0.5."""
    frequencies = rng.beta(1, 1, (family_count, p))[rng.integers(family_count, size=n)]
    x = (rng.random((n, p)) < frequencies).astype(float)
    genetic_values = x @ rng.standard_normal(p)
    return x, genetic_values / genetic_values.std() + rng.standard_normal(n)


def measure_interpolation_threshold(sampler):
    """Measure the stability of inference as p increases past n, on the same rows."""
    n, column_counts, results = 200, (190, 194, 196, 197, 198, 199, 204), []
    for rng in sampler.make_generators(20, "through n"):
        x, y = simulate_markers(rng, n + 50, max(column_counts))
        fits = [(rk.fit(x[:n, :p], y[:n]), x[n:, :p]) for p in column_counts]
        results.append([_summarize_fit(fit, new_x, y[n:]) for fit, new_x in fits])
    sigma, significant, interval_width, nested_proportion, coverage = np.array(results).transpose(2, 0, 1)
    for name, values in (("σ", sigma), ("a mean's interval", interval_width)):
        max_min_ratios = values.max(axis=1) / values.min(axis=1)
        yield Measurement.from_draws(
            f"n = 200, p = 190 to 204: {name}, largest ÷ smallest", max_min_ratios[:, None], high=1.25
        )
    for name, values, low in (
        ("share with overall p < 0.001", significant, -np.inf),
        ("share of means' intervals within the new row's", nested_proportion, 1.0),
        ("coverage of new rows", coverage, 0.93),
    ):
        yield Measurement.from_draws(f"  {name}, worst p", values[:, [values.mean(axis=0).argmin()]], low)


def measure_nearly_square_power(sampler):
    """Measure the test's power on 599 lines whose held-out predictions correlate about 0.5 with y."""
    results = []
    for rng in sampler.make_generators(6, "nearly square"):
        x, y = simulate_markers(rng, 599, 600)
        results.append([all(rk.fit(x[:, :p], y).overall_test.p_value < 0.001 for p in (595, 600))])
    yield Measurement.from_draws("599 rows, 595 and 600 markers: share with overall p < 0.001", results, 1.0)


def _summarize_fit(fit, new_x, new_y):
    mean_limits, observation_limits = (
        extract_limits(fit.predict_interval(new_x, of=of)) for of in ("mean", "observation")
    )
    nested_proportion = np.mean(
        (observation_limits[:, 0] <= mean_limits[:, 0]) & (mean_limits[:, 1] <= observation_limits[:, 1])
    )
    significant = fit.overall_test.p_value < 0.001
    return (
        np.sqrt(fit.sigma2),
        significant,
        np.diff(mean_limits).mean(),
        nested_proportion,
        is_covered(observation_limits, new_y).mean(),
    )
