"""String formatting for errors, notes and printed tables."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


def escape_unprintable(text: object) -> str:
    """Escape the control characters in `text`, so that a label cannot inject terminal escape sequences."""
    label = str(text)
    if label.isprintable():
        return label
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in label)


def normalize_name(name: str) -> str:
    """Normalize the case, whitespace and quote style of `name`, and a number such as 401.0 to 401."""
    normalized = "".join(unicodedata.normalize("NFKC", name).casefold().split()).replace('"', "'")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", normalized)


def map_normalized_names(names: Iterable[str]) -> dict[str, str | None]:
    """Map each normalized name to its original, or to None if several of `names` normalize to it."""
    names_by_key: dict[str, str | None] = {}
    for name in names:
        key = normalize_name(name)
        names_by_key[key] = None if key in names_by_key else name
    return names_by_key


def format_list(items: Sequence[object], max_count: int = 8, conjunction: str = "and") -> str:
    """Format `items` as "a, b and c", or as "a, b and 5 more" beyond `max_count` items."""
    words = [escape_unprintable(item) for item in items[:max_count]]
    if len(items) > max_count:
        words.append(f"{len(items) - max_count:,} more")
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def format_count(count: float, noun: str) -> str:
    """Format `count` and `noun` as "1 row" or "1,200 rows"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_suggestion(query: object, valid_names: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" if one of `valid_names` is similar to `query`, and otherwise ""."""
    names_by_casefold = {name.casefold(): name for name in valid_names}
    matches = get_close_matches(str(query).casefold(), names_by_casefold, n=1)
    return f" Did you mean {names_by_casefold[matches[0]]!r}?" if matches else ""
