"""Solvers for the penalized problem, and the quantities that their factorizations supply."""
