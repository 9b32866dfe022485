"""Tell which training framework is calling, where it needs another answer than a plain loop."""

import functools
import logging
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from recordkit.collector import collector_paused

log = logging.getLogger("recordkit")

LIGHTNING = ("lightning", "lightning_fabric", "pytorch_lightning")

# Keras takes batches here only to learn their shapes, and then starts again. The names are
# private, so `keras_is_looking` checks them against what is public.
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


def calling_lightning_trainer() -> Any:
    """Return the Lightning `Trainer` that is among the callers, or None. Fabric has none."""
    modules = (sys.modules.get(name) for name in ("lightning.pytorch", "pytorch_lightning"))
    classes = tuple(module.Trainer for module in modules if module)
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if _package(frame) in LIGHTNING and isinstance(frame.f_locals.get("self"), classes):
            return frame.f_locals["self"]
    return None


def _keras_frames() -> list[FrameType]:
    """Return Keras's frames in all threads.

    No variable may hold the caller's own frame. That cycle would keep every thread's locals for the
    collector, which hangs if it frees a tf.data iterator on one of that iterator's threads.
    """
    with collector_paused():  # Python 3.11 locks its list of threads here, as a collection may.
        stacks = map(traceback.walk_stack, sys._current_frames().values())
    return [frame for stack in stacks for frame, _ in stack if _package(frame) == "keras"]


def keras_is_looking() -> bool:
    """Say whether Keras, in any thread, is waiting for a batch to build a model from.

    Its look may prefetch several batches, so counting them cannot tell it from a short epoch,
    and it calls no hook. If this Keras looks from functions of other names, a warning says so.
    """
    if not (keras := sys.modules.get("keras")):
        return False
    frames = _keras_frames()
    if any(frame.f_code.co_name in _KERAS_LOOKS for frame in frames):
        return True
    loops = [frame.f_locals for frame in frames if frame.f_code.co_name in ("fit", "evaluate")]
    looking = any(_has_not_begun(keras, variables) for variables in loops)
    if looking or (loops and not _has_known_names(keras)):
        _warn_of_unknown_keras(keras.__version__)
    return looking


def _has_not_begun(keras: Any, variables: dict[str, Any]) -> bool:
    """Say whether a `fit` or `evaluate` has yet to make its callbacks, as it does before step 1."""
    return (
        isinstance(variables.get("self"), keras.Model)
        and not isinstance(variables.get("x"), Iterator)  # Keras keeps what it takes from one.
        and not any(isinstance(each, keras.callbacks.CallbackList) for each in variables.values())
    )


def _has_known_names(keras: Any) -> bool:
    needed = _KERAS_LOOKS[: 2 if keras.backend.backend() == "tensorflow" else 1]
    return all(hasattr(keras.Model, name) for name in needed)


@functools.cache
def _warn_of_unknown_keras(version: str) -> None:
    log.warning(
        "Keras %s takes its first batches in a way that recordkit does not know, so it may skip "
        "or repeat an epoch. To be sure of the order, load with epochs=None, and pass "
        "steps_per_epoch to fit. Give recordkit.tensorflow.load a state= as well; for a PyTorch "
        "loader, pass iter(loader) to fit. Or install keras==3.16.0, which is known to work.",
        version,
    )
