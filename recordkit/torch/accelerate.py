"""What Accelerate's own wrapper would do for a loader that `Accelerator.prepare` has been given."""

import sys
from collections.abc import Iterator
from typing import Any

from recordkit.errors import RecordkitError
from recordkit.loader.cursor import Cursor

WAY_ROUND = (
    "If Accelerator.prepare led to this, recordkit does not know this release of Accelerate. "
    "Leave the loader out of prepare, and move each batch with accelerate.utils.send_to_device. "
    "Or install accelerate==1.16.0, which is known to work."
)


def on_device(batch: Any) -> Any:
    """Return a batch on the accelerator's device."""
    accelerate = sys.modules["accelerate"]
    return accelerate.utils.send_to_device(batch, accelerate.PartialState().device)


def accelerated(batches: Iterator[Any], cursor: Cursor) -> Iterator[Any]:
    """Yield the batches, and mark the last for `accumulate`."""
    progress = _begin_progress()
    try:
        for batch in batches:
            running = cursor.running
            progress.end_of_dataloader = bool(running and running.is_over)
            yield batch
    finally:
        progress.end()


def _begin_progress() -> Any:
    """Return what Accelerate reads of the loader that is being consumed."""
    accelerate = sys.modules["accelerate"]
    try:
        progress = accelerate.data_loader.DataLoaderStateMixin()
        progress.gradient_state = accelerate.state.GradientState()
        progress.begin()
    except AttributeError as error:
        raise RecordkitError(f"Accelerate cannot follow the loader: {error}. {WAY_ROUND}") from None
    if not hasattr(progress, "end_of_dataloader"):
        progress.end()
        raise RecordkitError(f"Accelerate cannot be told where an epoch ends. {WAY_ROUND}")
    progress.remainder = 0  # No record is there twice.
    return progress
