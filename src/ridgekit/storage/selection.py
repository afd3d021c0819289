"""The selection section: k, the rule that chose it, and the rule's criterion curve."""

import numpy as np

from ridgekit.backend.arrays import Floats
from ridgekit.selection.interface import Curve, Selection
from ridgekit.storage.archive import Contents, require_consistent


def pack_selection(selection: Selection) -> Contents:
    """Return the section of `selection`."""
    curve = selection.curve
    header = {"how": selection.how, "criterion": curve and curve.name, "choice_notes": list(selection.notes)}
    arrays = {
        "k": selection.k,
        "k_1se": selection.k_1se,
        "guard_p": selection.guard_p,
        "overruled": selection.overruled,
        "curve_k": curve and curve.ks,
        "curve": curve and curve.values,
        "curve_errors": curve and curve.errors,
    }
    return Contents.from_values(header, arrays)


def unpack_selection(contents: Contents, target_count: int) -> Selection:
    """Return the selection of `target_count` targets."""

    def get_per_target(name: str, minimum: float = -np.inf) -> Floats | None:
        """Return the optional array `name`, which has one entry per target or one shared entry."""
        values = contents.get_optional_array(name, None, minimum=minimum, finite=False)
        require_consistent(values is None or len(values) in (1, target_count), name)
        return values

    curve = None
    if (criterion := contents.get_field("criterion", str, type(None))) is not None:
        ks = contents.get_array("curve_k", None, minimum=0, finite=False)
        values = contents.get_array("curve", len(ks), None, finite=False)
        require_consistent(values.shape[1] in (1, target_count), "curve")
        curve = Curve(
            criterion, ks, values, contents.get_optional_array("curve_errors", *values.shape, finite=False)
        )
    return Selection(
        contents.get_array("k", target_count, minimum=0, finite=False),
        contents.get_field("how", str),
        contents.get_strings("choice_notes"),
        curve,
        get_per_target("k_1se", minimum=0),
        get_per_target("guard_p"),
        get_per_target("overruled"),
    )
