"""Values as text, for `head` and the report."""

import base64
import math
from typing import Any

import numpy as np

from recordkit.columns import Batch
from recordkit.kinds import kind_of
from recordkit.kinds.roles import class_name
from recordkit.schema import Field, Schema
from recordkit.text import some


def describe_value(field: Field, value: Any) -> str:
    if value is None:
        return "(missing)"
    text = kind_of(field).described(value)
    if field.follows and field.classes and value.ndim == 1:
        text = f"[{some([class_name(field, number) for number in value.tolist()])}]"
    return f"{text}, one for each of {field.follows}" if field.follows else text


def record_to_json(schema: Schema, record: Batch) -> dict[str, Any]:
    """Return whole values. Bytes become base64; NaN, infinity and complex numbers become text."""
    return {
        name: _plain(kind_of(schema[name]).for_json(value)) if value is not None else None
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
