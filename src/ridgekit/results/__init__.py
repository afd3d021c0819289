"""The numerical results of a fit: estimates, their uncertainty, paths and validation scores."""
