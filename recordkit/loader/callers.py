"""Tell which training framework is calling, where it needs another answer than a plain loop."""

import sys
import traceback
from types import FrameType

LIGHTNING = ("lightning", "lightning_fabric", "pytorch_lightning")

# Keras takes batches here only to learn their shapes, and then starts again.
_KERAS_LOOKS = ("_symbolic_build", "_maybe_symbolic_build", "get_tf_dataset")


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def direct_caller() -> str:
    """Return the package whose code called the function that calls this."""
    return _package(sys._getframe(2))


def inside_a_trainer() -> bool:
    """Say whether Keras or Lightning is among the callers."""
    trainers = "keras", *LIGHTNING
    return any(_package(frame) in trainers for frame, _ in traceback.walk_stack(sys._getframe()))


def keras_is_looking() -> bool:
    """Say whether Keras, in any thread, is waiting for a batch to build a model from.

    Its look may prefetch several batches, so counting them cannot tell it from a short epoch.
    """
    return "keras" in sys.modules and any(
        frame.f_code.co_name in _KERAS_LOOKS and _package(frame) == "keras"
        for innermost in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost)
    )
