"""Compare the defaults with their peers on real data. Exits with 1 if a target is missed."""

import argparse

from benchmarks.real_data import false_positives, independent, ordered, penalty, saturated
from benchmarks.real_data.measurements import ReplicateSampler

SECTIONS = {
    "penalty": [
        penalty.compare_with_ridge_cv,
        penalty.measure_player_ratings,
        penalty.measure_light_tail_factors,
    ],
    "intervals": [independent.measure_slope_coverage, independent.measure_interval_width],
    "test": [independent.measure_test_size, independent.measure_test_power],
    "new-rows": [independent.measure_prediction_coverage],
    "order": [
        ordered.measure_series_inference,
        ordered.measure_forecast_coverage,
        ordered.measure_held_out_error,
        ordered.measure_panels,
        ordered.measure_sorted_rows,
        ordered.measure_false_positives,
        ordered.measure_replicate_coverage,
    ],
    "published-order": [false_positives.measure_published_order],
    "few-df": [
        saturated.measure_projected_inference,
        saturated.measure_projected_held_out_r2,
        saturated.measure_duplicate_row,
        saturated.measure_interpolation_threshold,
        saturated.measure_nearly_square_power,
    ],
    "weights": [independent.measure_integer_weights],
}
QUICK_REPLICATE_FRACTION, QUICK_TOLERANCE = 0.15, 3.0


def run_check(check, sampler, tolerance):
    """Print the measurements of `check` and return the number that fail. An exception counts as one."""
    failure_count = 0
    try:
        for measurement in check(sampler):
            print(measurement.format_line(tolerance), flush=True)
            failure_count += not measurement.is_accepted(tolerance)
    except Exception as error:
        print(f"  {check.__name__}: MISS, {type(error).__name__}: {error}")
        failure_count += 1
    return failure_count


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_data", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}")
    parser.add_argument(
        "--quick", action="store_true", help="fewer replicates, allowing three standard errors"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in set(options.sections) - SECTIONS.keys():
        parser.error(f"there is no section {name!r}")
    replicate_fraction, tolerance = (
        (QUICK_REPLICATE_FRACTION, QUICK_TOLERANCE) if options.quick else (1.0, 0.0)
    )
    failure_count = 0
    for name in options.sections or SECTIONS:
        print(name)
        failure_count += sum(
            run_check(check, ReplicateSampler(options.seed, replicate_fraction), tolerance)
            for check in SECTIONS[name]
        )
    print(f"{failure_count} missed." if failure_count else "All passed.")
    return int(failure_count > 0)


if __name__ == "__main__":
    raise SystemExit(main())
