"""Values as pandas and the frameworks hand them over."""

from typing import Any

import numpy as np


def is_missing(value: Any) -> bool:
    """Say whether a value is None, NaN, or one of pandas's marks for a gap."""
    is_nan = isinstance(value, float | np.floating) and bool(value != value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def not_for_numpy(value: Any, error: Exception) -> str:
    """Say why a tensor cannot be stored. The words follow the field's name."""
    kind = getattr(value, "dtype", type(value).__name__)
    return (
        f"is {kind}, which NumPy cannot take ({error}). Make it an array of a type such as float32"
    )
