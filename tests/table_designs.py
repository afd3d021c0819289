"""Build a table's design without fitting, for tests that inspect its encoded rows."""

from types import SimpleNamespace

from ridgekit.design.preparation import open_source, read_rows
from ridgekit.options import FitOptions
from ridgekit.penalties.penalty import Penalty


class TableDesign:
    def __init__(self, data, formula=None, response=None, y=None, missing="drop", **options):
        options = FitOptions(missing=missing, **options)
        if response is not None and y is not None:
            formula, response = f"{response} ~ .", None
        self.source, design = open_source(data, formula, y if response is None else response, options)
        self.design, self.rows = read_rows(self.source, design, self.source.in_memory)
        self.encoder, self.in_memory = self.design.encoder, self.source.in_memory

    def iter_batches(self):
        for block in self.rows.reduce_blocks(lambda block: [block], list.__add__):
            yield SimpleNamespace(**vars(block), rows=block.positions, groups=block.labels, size=self.size)

    size = property(lambda self: self.source.counts.total)
    labels = property(lambda self: self.source.data.index)

    @property
    def notes(self):
        return self.design.build_schema(Penalty(), self.source.counts, self.source.data).notes
