"""Datasets in memory, files or Dask. Above this package, storage affects only which solver is cheapest."""

from ridgekit.datasets.block import (
    Block,
    Dataset,
    collect_row_values,
    get_row_weights,
    map_dataset,
    read_responses,
    select_dataset_targets,
)
from ridgekit.datasets.columns import ColumnStack

__all__ = [
    "Block",
    "ColumnStack",
    "Dataset",
    "collect_row_values",
    "get_row_weights",
    "map_dataset",
    "read_responses",
    "select_dataset_targets",
]
