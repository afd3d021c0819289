"""From any container, and a formula, to the rows of a design matrix."""
