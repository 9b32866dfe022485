"""Wait for the work that a step has only queued."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any


def leaves(value: Any) -> Iterator[Any]:
    """Yield what nested tuples, lists and dicts hold."""
    if not isinstance(value, Mapping | tuple | list):
        yield value
        return
    for each in value.values() if isinstance(value, Mapping) else value:
        yield from leaves(each)


def finish(result: Any) -> None:
    """Return once the step that gave `result` is done, on the devices of any loaded framework."""
    for leaf in leaves(result):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    # A step may keep its results to itself. But TensorFlow imports JAX, and asking would start it.
    if getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", bool)():
        sys.modules["jax"].block_until_ready(sys.modules["jax"].live_arrays())
    if torch := sys.modules.get("torch"):
        for device in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
            torch.cuda.synchronize(device)
        if torch.backends.mps.is_available():
            torch.mps.synchronize()
    if (tf := sys.modules.get("tensorflow")) and tf.config.list_physical_devices("GPU"):
        tf.test.experimental.sync_devices()
    if (paddle := sys.modules.get("paddle")) and paddle.get_device() != "cpu":
        paddle.device.synchronize()
