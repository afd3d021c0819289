"""A measurement with its accepted range, and the seeded random generators for its replicates."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Measurement:
    """A value and its Monte Carlo `standard_error`. Without `low` or `high`, it is only printed."""

    name: str
    value: float
    standard_error: float = 0.0
    low: float = -np.inf
    high: float = np.inf
    peers: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_draws(cls, name, draws, low=-np.inf, high=np.inf, peers=()):
        """Average `draws`, of shape (..., replicates, methods). The methods are ridgekit, then `peers`."""
        draws = np.asarray(draws, dtype=float)
        draws = draws.reshape(-1, *draws.shape[-2:])
        value, *peer_values = draws.mean(axis=(0, 1))
        standard_error = np.sqrt(draws[..., 0].var(axis=1, ddof=1).mean() / draws[..., 0].size)
        return cls(name, value, standard_error, low, high, dict(zip(peers, peer_values, strict=True)))

    def is_accepted(self, tolerance=0.0):
        """Return whether `value` is within `tolerance` standard errors of the range [`low`, `high`]."""
        return (
            self.low - tolerance * self.standard_error
            <= self.value
            <= self.high + tolerance * self.standard_error
        )

    def format_line(self, tolerance=0.0):
        limits = [f"{sign} {x:g}" for sign, x in (("≥", self.low), ("≤", self.high)) if np.isfinite(x)]
        verdict = "MISS" if not self.is_accepted(tolerance) else "pass" if limits else ""
        error_text = f"± {self.standard_error:.3f}" if self.standard_error else ""
        peers = ", ".join(f"{name} {value:.3f}" for name, value in self.peers.items())
        measured = f"{self.name:<66}{self.value:7.3f} {error_text:<9}"
        return f"  {measured}{', '.join(limits):<15}{verdict:<6}{peers}".rstrip()


@dataclass(frozen=True)
class ReplicateSampler:
    """The random seed, and the fraction of the full replicate count to run."""

    seed: int = 0
    replicate_fraction: float = 1.0

    def make_generators(self, full_count, *names):
        """Return a generator per replicate, seeded by `names` so that adding a scenario changes no other."""
        rng = np.random.default_rng([self.seed, *" ".join(map(str, names)).encode()])
        return rng.spawn(max(2, round(full_count * self.replicate_fraction)))


def is_covered(limits, truth):
    """Return whether each interval in `limits` contains `truth`, omitting NaN intervals."""
    lower, upper = np.asarray(limits).T
    return ((lower <= truth) & (truth <= upper))[~np.isnan(lower)]


def extract_limits(table):
    return table[["lower", "upper"]].to_numpy()


def compute_slope_limits(fit, **options):
    return extract_limits(fit.conf_int(**options))[1:]
