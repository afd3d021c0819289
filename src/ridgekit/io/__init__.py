"""Conversion of files and data frames to typed columns. This package does not depend on any model."""
