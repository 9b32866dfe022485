"""How well a score tells stego images from covers, over all thresholds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recordkit.columns import Array

ALL = "all versions"
_BEND = 0.4  # In ALASKA2's metric, detections up to this rate count twice.


class Roc(NamedTuple):
    """The rates at each threshold, from the strictest. Straight lines join them, as ties need."""

    false_alarms: Array
    detections: Array


def curves(suspicion: Array, truth: Array, classes: Sequence[str]) -> dict[str, Roc]:
    """Return the curve of all stego versions together, and that of each. Class 0 is cover."""
    levels, level = np.unique(-suspicion, return_inverse=True)

    def rates(chosen: Array) -> Array:
        return np.append(
            0, np.bincount(level[chosen], minlength=len(levels)).cumsum() / chosen.sum()
        )

    kinds = {ALL: truth > 0} | {name: truth == n for n, name in enumerate(classes) if n}
    return {name: Roc(rates(truth == 0), rates(chosen)) for name, chosen in kinds.items()}


def scores(suspicion: Array, truth: Array, classes: Sequence[str]) -> dict[str, Any]:
    each = {name: _scores(roc) for name, roc in curves(suspicion, truth, classes).items()}
    return each.pop(ALL) | {"versions": each}


def _scores(roc: Roc) -> dict[str, float]:
    whole, above = _area_above(roc, 0), _area_above(roc, _BEND)
    return {
        "detection_error": float(((roc.false_alarms + 1 - roc.detections) / 2).min().clip(0, 0.5)),
        "auc": whole,
        "weighted_auc": (2 * whole - above) / (1 + _BEND),
        "misses_at_5_percent": float(1 - roc.detections[roc.false_alarms <= 0.05 + 1e-12].max()),
    }


def _area_above(roc: Roc, floor: float) -> float:
    """Return the area between the curve and a line under it. A segment may cross that line."""
    low, high = roc.detections[:-1] - floor, roc.detections[1:] - floor
    share = np.divide(high, high - low, out=np.ones_like(low), where=(low < 0) & (high > 0))
    return float((np.diff(roc.false_alarms) * share * (low.clip(0) + high.clip(0)) / 2).sum())
