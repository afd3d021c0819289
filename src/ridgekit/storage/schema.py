"""The schema section: the names of the responses and columns, and the encoder."""

from ridgekit.datasets.layout import Layout
from ridgekit.design.schema import Schema
from ridgekit.errors import TooLargeError
from ridgekit.storage.archive import Contents, make_corruption_error, require_consistent


def pack_schema(schema: Schema) -> Contents:
    """Return the header fields of `schema`."""
    header = {
        "responses": list(schema.responses),
        "vector": bool(schema.vector),
        "encoder": schema.encoder and schema.encoder.to_dict(),
        "columns": [] if schema.encoder else list(schema.layout.labels or ()),
        "drops_missing": bool(schema.drops_missing),
        "data_notes": list(schema.notes),
    }
    return Contents(header, {})


def unpack_schema(contents: Contents, p: int) -> Schema:
    """Return the schema, whose design must have `p` columns."""
    responses, is_vector = contents.get_strings("responses"), contents.get_field("vector", bool)
    require_consistent(len(responses) == 1 or not is_vector, "responses")
    encoder, layout = None, Layout(p, contents.get_strings("columns") or None)
    if (description := contents.get_field("encoder", dict, type(None))) is not None:
        from ridgekit.design.encoder import Encoder

        encoder = Encoder.from_dict(description)
        try:
            layout = encoder.layout
        except TooLargeError:
            raise make_corruption_error("it describes more columns than a model can have") from None
    require_consistent(
        layout.column_count == p and (layout.labels is None or len(layout.labels) == p), "columns"
    )
    notes, drops_missing = contents.get_strings("data_notes"), contents.get_field("drops_missing", bool)
    return Schema(layout, responses, is_vector, encoder, notes, drops_missing)
