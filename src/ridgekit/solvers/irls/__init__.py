"""Iteratively reweighted least squares: each Newton step of a likelihood is a weighted ridge problem."""
