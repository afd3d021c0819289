"""Collinearity: its severity, the columns that are involved, and remedies."""

from ridgekit.diagnostics.dependencies import Dependency, describe_exact_dependencies
from ridgekit.diagnostics.diagnosis import Diagnosis, diagnose

__all__ = ["Dependency", "Diagnosis", "describe_exact_dependencies", "diagnose"]
