"""The result of a simulation, as a text summary and as JSON data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from ridgekit.formatting import DisplayTable, Document, Section, format_number, to_json_value
from ridgekit.theory.estimator import Loss, Theory

if TYPE_CHECKING:
    import pandas as pd

LEAST_SQUARES = "least squares"

_COLUMN_LABELS = {
    "median_k": "median k",
    "squared_bias": "bias²",
    "variance": "variance",
    "mse": "MSE",
    "mse_se": "± MC",
    "formula_mse": "formula",
    "mse_ratio": "ratio",
    "wins": "wins",
}


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """The errors of least squares, a fixed k and rules for k, as estimated by `ridgekit.simulate`.

    Columns that end in _se are Monte Carlo standard errors. Those that start with formula_ are exact for a k
    that is fixed at the method's median k.
    """

    theory: Theory
    """The true β and σ², and the fixed-k formulas for them."""
    seed: int
    k: pd.DataFrame
    """Each method's k in each replicate."""
    coefficients: pd.DataFrame
    """By method: the error summed over the penalized coefficients, on the correlation scale."""
    predictions: pd.DataFrame
    """By method: the error of the fitted means, averaged over the design's rows."""
    by_coefficient: pd.DataFrame
    """By method and coefficient, in original units."""
    notes: tuple[str, ...]

    def summary(self) -> Document:
        """Summarize each method's bias, variance and mean squared error, for coefficients and predictions.

        Returns
        -------
        A `Document`, whose `to_frame` gives both tables in full.
        """
        import pandas as pd

        totals = {"coefficients": self.coefficients, "predictions": self.predictions}
        scale = "on the correlation scale" if self.theory.data.problem.penalty.scale else "in original units"
        description = (
            f"{len(self.k):,} responses were drawn on this design, with normal noise of variance "
            f"{format_number(self.theory.sigma2)} and seed {self.seed}. Each rule chose its k "
            "afresh for each one."
        )
        legend = (
            "± MC is the Monte Carlo standard error of the MSE.",
            "formula is the exact MSE if k were fixed at its median. A rule differs as its k varies.",
            "ratio is the MSE over that of least squares; wins is the share of replicates that beat it.",
        )
        sections = [
            Section("Simulation", [description]),
            self._build_section(f"Error of the coefficients, summed {scale}", "coefficients"),
            self._build_section("Error of the predicted means, averaged over the rows", "predictions"),
            Section("Notes", [legend + self.notes]),
        ]
        return Document(sections, lambda: pd.concat(totals, names=["of"]))

    def _build_section(self, heading: str, loss: Loss) -> Section:
        table, best_k = getattr(self, loss), self.theory.best_k(of=loss)
        oracle = (
            f"Knowing the truth, the best fixed k is {format_number(best_k)}, "
            f"with an MSE of {format_number(self.theory.mse(best_k, of=loss))}."
        )
        return Section(
            heading,
            [DisplayTable.from_frame(table[list(_COLUMN_LABELS)].rename(columns=_COLUMN_LABELS), 4), oracle],
        )

    def to_dict(self) -> dict[str, object]:
        """Return the results as a dictionary, without the k of each replicate.

        Returns
        -------
        A JSON-serializable dictionary.
        """
        return to_json_value(
            {
                "replicates": len(self.k),
                "seed": self.seed,
                "sigma2": self.theory.sigma2,
                "beta": self.theory.beta.to_dict(),
                "best_k": {loss: self.theory.best_k(of=loss) for loss in get_args(Loss)},
                "coefficients": self.coefficients.to_dict("index"),
                "predictions": self.predictions.to_dict("index"),
                "by_coefficient": {name: self.by_coefficient.loc[name].to_dict("index") for name in self.k},
                "notes": list(self.notes),
            }
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
