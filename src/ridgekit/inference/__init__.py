"""Covariances, intervals, tests and influence. All but `error_variance` are for a single target."""
