"""Deduplication and lookup of column names."""

from collections.abc import Sequence

from ridgekit.backend.lazy import cached_property
from ridgekit.backend.text import format_list, format_suggestion, map_normalized_names, normalize_name
from ridgekit.errors import InputError


def deduplicate_names(names: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
    """Rename duplicates in `names`, and names in `reserved`, as R's make.unique does: x, x.1, x.2."""
    used_names = {*reserved, *names}
    if len(used_names) == len(names) + len(reserved):
        return list(names)
    last_suffixes = dict.fromkeys(reserved, 0)
    unique_names = []
    for name in names:
        unique_name = name
        while name in last_suffixes and unique_name in used_names:
            last_suffixes[name] += 1
            unique_name = f"{name}.{last_suffixes[name]}"
        used_names.add(unique_name)
        last_suffixes.setdefault(name, 0)
        unique_names.append(unique_name)
    return unique_names


class Header:
    """A table's column names, made unique and non-empty."""

    missing_column_hint = ""
    """Text appended to the error for an unknown column, such as the sheet that may contain it."""
    period_names: Sequence[str] = ()
    """The columns of pandas periods, which an Arrow reader converts to text."""

    def __init__(self, original_names: Sequence[object], index_names: Sequence[str] = ()) -> None:
        names = [str(name) or f"column {j + 1}" for j, name in enumerate(original_names)]
        self.names = deduplicate_names(names)
        self.name_set = set(self.names)
        self.renamed = {new: old for new, old in zip(self.names, names, strict=True) if new != old}
        """The original name of each renamed duplicate, by its new name."""
        self.index_names = [name for name in self.names if name in index_names or name == "__index_level_0__"]
        """The columns in which a typed format stores the levels of a pandas index."""
        is_unnamed = bool(names) and str(original_names[0]) in ("", "Unnamed: 0")
        self.row_name_columns = (self.names[:1] if is_unnamed else []) + self.index_names
        """Those, and the unnamed column in which pandas and R write their row names as text."""

    @cached_property
    def _by_normalized_name(self) -> dict[str, str | None]:
        return map_normalized_names(self.names)

    def match_column(self, key: object, message_prefix: str) -> str:
        """Return the column named `key`, or else the only one that differs from it in case or spacing.

        If there is none, raise an InputError whose message begins with `message_prefix`.
        """
        name = str(key)
        if name in self.name_set:
            return name
        if (similar_name := self._by_normalized_name.get(normalize_name(name))) is not None:
            return similar_name
        hint = format_suggestion(name, self.names) or f" Its columns are {format_list(self.names)}."
        raise InputError(
            f"{message_prefix} {name!r}, but the table has no such column.{hint}", self.missing_column_hint
        )

    def find_column(self, key: object, message_prefix: str) -> str:
        """Return `match_column(key, message_prefix)`, but reject a name that several columns had."""
        name = self.match_column(key, message_prefix)
        if name in self.renamed.values():
            raise InputError(
                f"{message_prefix} {name!r}, but several columns have that name. Rename all but one."
            )
        return name
