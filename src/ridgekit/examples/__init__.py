"""Two small collinear tables.

longley: J. W. Longley (1967), Journal of the American Statistical Association 62, 819–841.
cement: H. Woods, H. H. Steinour and H. R. Starke (1932), Industrial and Engineering Chemistry 24, 1207–1214.
"""

from pathlib import Path
from typing import Literal

from ridgekit.errors import InputError


def example(name: Literal["longley", "cement"]) -> Path:
    """Find one of the small collinear tables that come with ridgekit.

    Parameters
    ----------
    name : "longley", whose response is Employed, or Hald's "cement", whose response is y.

    Returns
    -------
    The path of a CSV file.

    Examples
    --------
    >>> import ridgekit as rk
    >>> rk.fit(rk.example("cement"), "y").n
    13
    """
    if name not in ("longley", "cement"):
        raise InputError(f"There is no example {name!r}. Choose 'longley' or 'cement'.")
    return Path(__file__).with_name(f"{name}.csv")
