"""Values as text, for `head` and the report."""

import base64
import math
from typing import Any

import numpy as np

from recordkit.columns import Batch
from recordkit.schema import Field, Schema
from recordkit.text import plural, some

_LONGEST = 70


def describe_value(field: Field, value: Any) -> str:
    if value is None:
        return "(missing)"
    if not isinstance(value, np.ndarray):
        name = field.classes[value] if field.classes else str(value)
        return f"{value} ({name})" if field.classes and name != str(value) else _scalar(value)
    shape = "x".join(map(str, value.shape)) or "1"
    if field.dtype in ("bits", "bool") and value.size > 16:
        return f"{shape} bits, {np.count_nonzero(value):,} set"
    if value.size > 16 and value.dtype.kind in "iuf":
        return f"{shape} {field.dtype}, from {value.min()} to {value.max()}"
    shown = [_scalar(item) for item in value.flat[:16]]
    return f"[{some(shown + [''] * (value.size - len(shown)), 16)}]"


def _scalar(value: Any) -> str:
    if not isinstance(value, str | bytes):
        return str(value)
    unit = "character" if isinstance(value, str) else "byte"
    start = value[: _LONGEST if isinstance(value, str) else _LONGEST // 2]
    return repr(value) if start == value else f"{start!r}... ({plural(len(value), unit)})"


def record_to_json(schema: Schema, record: Batch) -> dict[str, Any]:
    """Return whole values. Bytes become base64; NaN, infinity and complex numbers become text."""
    return {
        name: _plain(value.astype(np.uint8) if schema[name].dtype == "bits" else value)
        if value is not None
        else None
        for name, value in record.items()
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind in "biu" else _plain(value.tolist())
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return str(value)
    return value
