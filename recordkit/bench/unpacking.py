"""The ways in which a hand-tuned pipeline unpacks bits. Which is fastest differs by machine."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

# The bytes that one look-up takes, and whether it is compiled.
UNPACKINGS = {
    "an 8-bit table under XLA": (1, True),
    "a 16-bit table under XLA": (2, True),
    "an 8-bit table": (1, False),
    "a 16-bit table": (2, False),
}


def unpacker(tuning: str, shape: Sequence[int]) -> Callable[[Any], Any]:
    """Return a function from rows of packed bytes to float32 bits in `shape`."""
    (width, compiled), count = UNPACKINGS[tuning], math.prod(shape)
    words = -(-count // (8 * width))
    spare = words * width - (count + 7) // 8
    every_word = np.arange(256**width, dtype=f"u{width}")[:, None].view(np.uint8)
    table = np.unpackbits(every_word, axis=1).astype(np.float32)

    def gather(indices: Any) -> Any:
        bits = tf.reshape(tf.gather(table, tf.cast(indices, tf.int32)), [-1, words * width * 8])
        return tf.reshape(bits[:, :count] if count % (8 * width) else bits, [-1, *shape])

    look_up = tf.function(gather, jit_compile=True, autograph=False) if compiled else gather

    def unpack(packed: Any) -> Any:
        if spare:
            packed = tf.pad(packed, [[0, 0], [0, spare]])
        if width == 2:
            packed = tf.bitcast(tf.reshape(packed, [-1, words, 2]), tf.uint16)
        return look_up(packed)

    return unpack
