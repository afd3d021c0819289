"""Predictions for held-out rows, from cross-validation folds or a test set."""
