"""The content of members as the cells of a table."""

import io
import math
import re
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit.sources.arrays.npy import read_header
from recordkit.sources.arrow.arrow_types import from_arrays
from recordkit.sources.arrow.tar.endings import CLASSES, IMAGES

KEY = "name"

_TEXT = "txt", "text", "json"


def value_of(ending: str, field: str, content: bytes, features: dict[str, Any]) -> Any:
    """Return a member as a cell, and describe its field in `features`. Raise ValueError if bad."""
    kind = ending.rpartition(".")[2]
    if kind in IMAGES or kind in CLASSES:
        features[field] = {"_type": "Image" if kind in IMAGES else "Label"}
    if kind in CLASSES:
        if not re.fullmatch(rb"\s*-?\d{1,18}\s*", content):
            raise ValueError(f"holds {content[:20]!r}, which is no class number")
        return int(content)
    if kind in _TEXT:
        try:
            return content.decode("utf-8-sig")
        except UnicodeError:
            raise ValueError("is not UTF-8 text") from None
    if kind != "npy":
        return content
    shape, fortran, dtype = read_header(stream := io.BytesIO(content), "is no array: it")
    if dtype.kind not in "biuf" or dtype.itemsize > 8 or min(shape, default=0) < 0:
        raise ValueError(f"is an array of {dtype}, not of plain numbers")
    if math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError(f"does not have the size of {dtype} of shape {shape}")
    known = features.setdefault(field, {"array": (dtype.name, len(shape))})["array"]
    if known != (dtype.name, len(shape)):
        raise ValueError(
            f"is {dtype.name} of rank {len(shape)}, and others are {known[0]} of rank {known[1]}"
        )
    return np.ndarray(shape, dtype, content, stream.tell(), order="F" if fortran else "C")


def batch_of(rows: list[dict[str, Any]]) -> Any:
    names = dict.fromkeys([KEY, *(name for row in rows for name in row)])
    cells = {name: [row.get(name) for row in rows] for name in names}
    as_array = {name for name in names if name.rpartition(".")[2] == "npy"}
    return pa.record_batch(
        {n: (from_arrays if n in as_array else pa.array)(c) for n, c in cells.items()}
    )
