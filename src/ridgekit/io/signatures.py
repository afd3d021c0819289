"""Identification of a file's format from the signature in its first bytes."""

import re

from ridgekit.errors import InputError

PREFIX_BYTES = 2**16
"""The number of bytes that are searched. An ARFF file may begin with pages of comments."""

_SUPPORTED_FORMATS = {
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "parquet": rb"PAR1",
    "feather": rb"ARROW1\0|FEA1\0",
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "sav": rb"\$FL[23]",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
# Labels, then index:value pairs, of which one is not a clock time such as 12:30.
_LIBSVM = rb"(#.*\n)*+([-+.,\de]++\s++)++(\d++:[0-5]\d\s++)*+(qid:\d+|\d++:[-+]?[.\d]++(e[-+]?\d+)?)(\s|$)"
_UNSUPPORTED_FORMATS = {  # the signature, and a function that loads the format
    "ARFF": (rb"(?i)(\s|%.*+)*+@relation\s", "scipy.io.arff.loadarff"),
    "libsvm": (_LIBSVM, "sklearn.datasets.load_svmlight_file"),
    "R .rds": (rb"X\n\0{3}[\x02\x03]|B\n[\x02\x03]\0{3}|A\s+[23]\s+\d{6}\s+(131840|197888)\s", "R's readRDS"),
    "R .rda": (rb"RD[ABX][23]\r?\n[ABX]\r?\n", "R's load"),
    "MATLAB": (rb"MATLAB \d\.\d MAT-file", "scipy.io.loadmat"),
    "NumPy": (rb"\x93NUMPY", "numpy.load"),
    "pickle": (rb"\x80[\x02-\x05]", "pandas.read_pickle, if you trust its source"),
    "HDF5": (rb"\x89HDF\r\n", "pandas.read_hdf or h5py"),
    "NetCDF": (rb"CDF[\x01\x02\x05]", "xarray.open_dataset"),
    "SQLite": (rb"SQLite format 3\0", "pandas.read_sql"),
    "Avro": (rb"Obj\x01", "polars.read_avro"),
}


def identify_format(prefix: bytes, source: str) -> str:
    """Return the format of the file that begins with `prefix`. Raise InputError if it is not supported."""
    for name, (signature, loader) in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, prefix):
            raise InputError(
                f"{source} is in the {name} format, which is not supported. Load it with {loader}, and pass "
                "the data or save it as CSV or Parquet."
            )
    return next((name for name, pattern in _SUPPORTED_FORMATS.items() if re.match(pattern, prefix)), "text")
