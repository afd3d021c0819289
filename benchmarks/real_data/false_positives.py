"""Tables that are not time series, fitted in their published order and shuffled."""

import numpy as np

from benchmarks.real_data import published
from benchmarks.real_data.measurements import Measurement

MODEL_SETS = {"Development": published.DEVELOPMENT_MODELS, "Validation": published.VALIDATION_MODELS}


def measure_published_order(sampler):
    for label, models in MODEL_SETS.items():
        rng = sampler.make_generators(1, label)[0]
        is_series, ratios, changes = np.array(
            [published.compare_row_orders(model, rng) for model in models]
        ).T
        yield Measurement(f"{label}, {len(models)} tables: share taken as a series", is_series.mean())
        for j in np.flatnonzero(is_series):
            yield Measurement(
                f"    {models[j]}: width ÷ shuffled", ratios[j], peers={"prediction change": changes[j]}
            )
        yield Measurement("  share with intervals over 1.25 times as wide", np.mean(ratios > 1.25), high=0.15)
        yield Measurement("  largest width ÷ shuffled", ratios.max(), high=4.0)
        yield Measurement(
            "  largest change of a prediction, in SDs of the response", changes.max(), high=0.05
        )
