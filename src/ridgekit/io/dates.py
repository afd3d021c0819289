"""Parsing of dates and clock times from text."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from ridgekit.backend.text import format_list
from ridgekit.errors import InputError
from ridgekit.io.options import make_read_option

if TYPE_CHECKING:
    import polars as pl

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTH_NAME = f"((?i:{'|'.join(f'{month}|{month[:3]}' for month in _MONTH_NAMES.split())}|sept))\\.?"
_DAY, _MONTH, _YEAR = "(0?[1-9]|[12][0-9]|3[01])", "(0?[1-9]|1[0-2])", "([0-9]{4}|[0-9]{2})"
_DATE_PATTERNS = {  # by field order; b is a month name, as in strftime
    "dmy": f"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}",
    "mdy": f"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}",
    "ymd": f"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",
    "dby": f"{_DAY}[-/ ]?{_MONTH_NAME}[-/ ]?{_YEAR}",
    "bdy": f"{_MONTH_NAME} {_DAY},? {_YEAR}",
    "by": f"{_MONTH_NAME}[- ]{_YEAR}",
}
_TIME = (
    r"(?:[T :]+([0-9]{1,2})[:.]([0-9]{2})(?:[:.]([0-9]{2}(?:[.,][0-9]+)?)?)?"
    r" ?([AaPp][Mm])? ?(Z|UTC|[+-][0-9]{2}(?::?[0-9]{2})?)?)?"
)
_ISO_BASIC = re.compile("^([0-9]{4})([0-9]{2})([0-9]{2})T([0-9]{2})([0-9]{2})")
"""A timestamp without separators, such as 20240301T120000. It is matched after they are inserted."""
_DATE_MATCHERS = {order: re.compile(pattern + _TIME).fullmatch for order, pattern in _DATE_PATTERNS.items()}
_ISO_FORMATS = {  # these need no normalization, which takes ten times as long as parsing
    r"^\d{4}-\d\d-\d\d$": "%Y-%m-%d",
    r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$": "%Y-%m-%d %H:%M:%S",
}
_MINUTE = "[0-5][0-9]"
_CLOCK = (
    rf"[0-9]{{1,4}}:{_MINUTE}(?::{_MINUTE}(?:\.[0-9]+)?)?|(?:[01]?[0-9]|2[0-4])\.{_MINUTE}\.{_MINUTE}"
    rf"|(?:0?[1-9]|1[0-2])(?::{_MINUTE}){{1,2}} ?[AaPp][Mm]"
)
is_clock = re.compile(_CLOCK).fullmatch

POSIX_FIRST_YEAR = 1969
"""By default the years 69 to 99 are in the 1900s, as in strptime."""
_MAX_TWO_DIGIT_YEAR = 2049
"""The latest year that two digits represent, as in the Windows calendar."""

DateFields = tuple[int, int, int]
"""The year as written, the month and the day."""


def _insert_separators(text: str) -> str:
    return _ISO_BASIC.sub(r"\1-\2-\3T\4:\5:", text)


def is_date(text: str) -> bool:
    text = _insert_separators(text)
    return any(matcher(text) for matcher in _DATE_MATCHERS.values())


def is_clock_sample(sample: Collection[str]) -> bool:
    """Return whether most of `sample` are clock times. 14.01.20 could be a date, but not beside 14.00.00."""
    count = sum(map(bool, map(is_clock, sample)))
    return 2 * count > len(sample) and count > max(map(len, parse_by_order(sample).values()), default=0)


def parse_by_order(strings: Collection[str]) -> dict[str, list[DateFields]]:
    """Return the parsed dates for each field order that matches the maximum number of `strings`."""
    strings = list(map(_insert_separators, strings))
    candidates = {
        order: [_extract_fields(order, match) for match in map(matcher, strings) if match]
        for order, matcher in _DATE_MATCHERS.items()
    }
    max_count = max(1, *map(len, candidates.values()))
    return {order: parsed for order, parsed in candidates.items() if len(parsed) == max_count}


def _extract_fields(order: str, match: re.Match[str]) -> DateFields:
    fields = dict(zip(order, match.groups(), strict=False))
    if "b" in fields:
        fields["m"] = str([month[:3] for month in _MONTH_NAMES.split()].index(fields["b"].casefold()[:3]) + 1)
    return int(fields["y"]), int(fields["m"]), int(fields.get("d", 1))


def extract_distinct_dates(strings: pl.Series) -> list[str]:
    """Return the distinct dates in `strings` without their times, in row order."""
    dates = strings.str.strip_chars().str.extract(f"^({'|'.join(_DATE_PATTERNS.values())}){_TIME}$")
    return dates.drop_nulls().unique(maintain_order=True).to_list()


def select_plausible_orders(candidates: dict[str, list[DateFields]], example: str) -> list[str]:
    """Return the field orders in `candidates` that the writer of `example` may have intended.

    15/03/21 could be year-first, but that is rare. Year-first is plausible only with dashes, or if it gives a
    narrower range of years, or sorts the dates. Likewise Jan-20 could be a day of January.
    """
    if month_name_orders := [order for order in candidates if "b" in order and order != "by"]:
        return month_name_orders[:1]  # parsing then reports any value in another format
    if "by" in candidates:
        month_days = [(0, month, year) for year, month, _ in candidates["by"]]
        has_valid_days = max(day for *_, day in month_days) <= 31
        return (
            []
            if has_valid_days and _is_monotonic(month_days) and not _is_monotonic(candidates["by"])
            else ["by"]
        )
    year_last_orders = [order for order in candidates if order != "ymd"]
    if "ymd" not in candidates or not year_last_orders or "-" in example[:3]:
        return list(candidates)
    year_last, year_first = candidates[year_last_orders[0]], candidates["ymd"]
    is_narrower = max(year_first)[0] - min(year_first)[0] < max(year_last)[0] - min(year_last)[0]
    is_sorted = _is_monotonic(year_first) and not _is_monotonic(year_last)
    return list(candidates) if is_narrower or is_sorted else year_last_orders


def make_ambiguous_order_error(name: str, location: str, orders: Sequence[str]) -> InputError:
    if not orders:
        return InputError(
            f"In column {name!r}, {location} may be a month and a year, or a day with no year. "
            "Write the years in full."
        )
    field_names = [{"d": "the day", "m": "the month", "y": "the year"}[order[0]] for order in orders]
    return InputError(
        f"In column {name!r}, {location} may have {format_list(field_names, conjunction='or')} first. "
        "Specify the order: ",
        make_read_option("dates", orders[0]),
        "".join(f", or {order!r}" for order in orders[1:]) + ".",
    )


def _is_monotonic(dates: Sequence[DateFields]) -> bool:
    """Return whether `dates` ascend or descend. Up to five may do so by chance, and do not count."""
    return len(dates) > 5 and sorted(dates) in (dates, dates[::-1])


def infer_first_year(years: Collection[int]) -> int | None:
    """Return the start of the 100-year window centered on `years`, or None if they form no single range.

    Two-digit years are cyclic modulo 100. The window starts in the widest interval that contains none.
    """
    if full_years := [year for year in years if year >= 100]:
        return (min(full_years) + max(full_years)) // 2 - 49
    cycle = sorted(set(years))
    *other_intervals, (interval, last_year) = sorted(
        (b - a, a) for a, b in pairwise([*cycle, cycle[0] + 100])
    )
    if interval <= 50 and interval < 2 * max(other_intervals)[0]:
        return None
    return _MAX_TWO_DIGIT_YEAR - (_MAX_TWO_DIGIT_YEAR - last_year) % 100 + interval // 2 - 99


def parse_dates(strings: pl.Series, order: str, first_year: int) -> pl.Series:
    """Return `strings` as timestamps, or null where they are not dates. An offset is converted to UTC."""
    import polars as pl

    for pattern, iso_format in _ISO_FORMATS.items() if order == "ymd" else ():
        if strings.str.contains(pattern).all():
            return strings.str.to_datetime(iso_format, time_unit="us", strict=False)
    # Rewrite each distinct date in a canonical format, and parse that.
    uniques = strings.unique()
    extended = uniques.str.replace(_ISO_BASIC.pattern, "${1}-${2}-${3}T${4}:${5}:")
    fields = extended.str.extract_groups(f"^{_DATE_PATTERNS[order]}{_TIME}$").struct.unnest()
    fields.columns = [*order.replace("b", "m"), "hour", "minute", "second", "am_pm", "zone"]
    year = pl.col("y").cast(pl.Int32)
    normalized = pl.concat_str(
        pl.when(pl.col("y").str.len_bytes() == 2)
        .then(first_year + (year - first_year) % 100)
        .otherwise(year),
        pl.col("m").str.head(3),
        pl.col("d") if "d" in order else pl.lit("1"),
        pl.col("hour", "minute", "second").fill_null("00").str.replace(",", "."),
        pl.col("zone").replace({"Z": "+0000", "UTC": "+0000"}).fill_null("+0000"),
        "am_pm",
        separator=" ",
        ignore_nulls=True,
    )
    date_format = "%Y %b %d" if "b" in order else "%Y %m %d"
    timestamps = pl.coalesce(
        normalized.str.to_datetime(f"{date_format} {time_format}", time_unit="us", strict=False)
        for time_format in ("%H %M %S%.f %#z", "%I %M %S%.f %z %p")
    )
    parsed = fields.select(timestamps.dt.replace_time_zone(None)).to_series()
    return strings.replace_strict(uniques, parsed, return_dtype=pl.Datetime("us"))


def parse_clocks(strings: pl.Series) -> pl.Series:
    """Return clock times and durations in days, or null where `strings` are neither."""
    import polars as pl

    valid = strings.set(~strings.str.contains(f"^(?:{_CLOCK})$").fill_null(True), None).str.to_lowercase()
    fields = valid.str.extract_groups("(?<h>[0-9]+).(?<m>..)(?:[:.](?<s>[0-9.]+))? ?(?<am_pm>[ap])?")
    hour, minute, second = (pl.col(field).cast(float) for field in "hms")
    hour = pl.when(pl.col("am_pm").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("am_pm") == "p"))
    seconds = fields.struct.unnest().select(3600 * hour + 60 * minute + second.fill_null(0)).to_series()
    return convert_seconds_to_days(seconds.alias(strings.name))


def convert_seconds_to_days(seconds: pl.Series) -> pl.Series:
    """Divide in NumPy, since polars may round equal values differently, depending on their row indices."""
    import polars as pl

    return pl.Series(seconds.name, seconds.to_numpy() / 86400, nan_to_null=True)
