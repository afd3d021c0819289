"""Dependence between rows, and the folds that respect it. All families share this package."""
