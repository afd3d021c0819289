"""The estimator as a function of k: its path, its exact risk at a fixed k, and its simulated risk."""

from ridgekit.theory.convert import convert_k
from ridgekit.theory.estimator import Theory, for_design
from ridgekit.theory.path import Path
from ridgekit.theory.simulation import run_simulation as run_simulation
from ridgekit.theory.simulation import simulate
from ridgekit.theory.simulation_result import Simulation

__all__ = ["Path", "Simulation", "Theory", "convert_k", "for_design", "simulate"]
