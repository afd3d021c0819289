"""Further analyses of a fit's data: collinearity, other values of k, and the risk of the estimator."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from types import EllipsisType
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from ridgekit.backend.type_aliases import Folds, PerColumn, RuleName
from ridgekit.datasets.checksum import verify_once
from ridgekit.diagnostics import Diagnosis
from ridgekit.errors import NotAvailableError
from ridgekit.models.multi_target import MultiTargetModel
from ridgekit.results.uncertainty import Uncertainty
from ridgekit.selection.comparison import build_rule_comparison
from ridgekit.selection.driver import find_rule
from ridgekit.selection.rules import RULES
from ridgekit.solvers.active_bounds import require_unbounded
from ridgekit.solvers.solver import NO_CROSS_PRODUCTS
from ridgekit.theory import Path, Simulation, Theory, run_simulation
from ridgekit.theory.simulation import DEFAULT_REPLICATE_COUNT

if TYPE_CHECKING:
    import pandas as pd


class Analyses(Uncertainty):
    @verify_once()
    def compare_rules(self, rules: RuleName | Iterable[RuleName] | None = None) -> pd.DataFrame:
        """Return the k that each rule selects for this data. Least squares only.

        Parameters
        ----------
        rules : the names of the rules. By default, all of `ridgekit.RULES`.

        Returns
        -------
        A frame of each rule's k, effective df and leave-one-out error, or the reason that it does not apply.
        """
        import pandas as pd

        self._require_least_squares("compare_rules", "at(rule)").require_one_target("Comparing rules")
        require_unbounded(self._model.problem, "Comparing rules")
        if not self._model.sample.has_gram_factor:
            raise NotAvailableError(NO_CROSS_PRODUCTS)
        selected_rules = [find_rule(name) for name in ([rules] if isinstance(rules, str) else rules or RULES)]
        tuning = replace(self._model.tuning, ks=None)
        index = pd.Index([rule.name for rule in selected_rules], name="rule")
        problem = (
            self._model.problem if self._model.initial_problem.penalty.bands else self._model.initial_problem
        )
        return pd.DataFrame(
            build_rule_comparison(selected_rules, problem, tuning, self._model.dependence), index
        )

    def path(self, ks: ArrayLike | None = None) -> Path:
        """Return the coefficients and the fit statistics at many values of k.

        Parameters
        ----------
        ks : the values of k. By default, zero and a grid that spans the eigenvalues.

        Returns
        -------
        Path
        """
        if isinstance(self._model, MultiTargetModel):
            self._model.require_one_target("With different rows or penalties, the path")
        require_unbounded(self._model.problem, "The path")
        return Path(self._model.regression, ks)

    def diagnose(self) -> Diagnosis:
        """Measure the collinearity of the predictors.

        Least squares makes no new pass over the rows. A generalized linear model uses its working weights.

        Returns
        -------
        Diagnosis
        """
        model = self._model
        return Diagnosis(model.regression if model.family.is_least_squares else model.weighted_design)

    def theory(self, beta: PerColumn | None = None, sigma2: float | None = None) -> Theory:
        """Return the estimator's exact bias, variance and mean squared error. Least squares only.

        Parameters
        ----------
        beta, sigma2 : the true slopes and noise variance. By default, their least-squares estimates.

        Returns
        -------
        Theory
        """
        self._require_least_squares("theory").require_one_target("The theory")
        return Theory(self._model.regression, float(self._model.solution.k[0]), beta, sigma2)

    def simulate(
        self,
        *,
        k: float | EllipsisType | None = ...,
        rules: RuleName | Iterable[RuleName] | None = None,
        beta: PerColumn | None = None,
        sigma2: float | None = None,
        replicates: int = DEFAULT_REPLICATE_COUNT,
        seed: int = 0,
        cv: Folds | None = None,
        vif_limit: float | None = None,
    ) -> Simulation:
        """Compare least squares, a fixed k and rules for k on simulated responses. Least squares only.

        Parameters
        ----------
        k : the fixed k to compare, or None to omit it. By default, this fit's k.
        rules : the rules to compare. By default, those of "auto", "gcv", "hkb" and "lw" that apply.
        beta, sigma2 : the true slopes and noise variance. By default, their least-squares estimates.
        replicates, seed : the number of responses to simulate, and the random seed.
        cv, vif_limit : the folds of the rules "cv" and "cv-1se", and the limit of the rule "vif".

        Returns
        -------
        Simulation
        """
        model = self._require_least_squares("simulate")
        model.require_one_target("A simulation")
        return run_simulation(
            model.regression,
            float(model.solution.k[0]) if k is ... else k,
            rules=rules,
            beta=beta,
            sigma2=sigma2,
            replicates=replicates,
            seed=seed,
            cv=cv,
            vif_limit=model.tuning.vif_limit if vif_limit is None else vif_limit,
        )
