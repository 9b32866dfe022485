"""Packed bits to float32, inside the graph."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from recordkit.columns import check_packed_size
from recordkit.native.reference import BYTE_TO_FLOATS

_COMPILED_FROM = 32_768  # Bits in a value. For fewer, compiling costs more than it saves.


def unpack_bits(packed: Any, shape: Sequence[int]) -> Any:
    """Return the bits along the last axis as float32 0 and 1, in `shape`, high bit first.

    `packed` is uint8, or bytes held in another dtype, as Keras hands labels to a loss.
    """
    packed, count = tf.convert_to_tensor(packed), math.prod(shape)
    size = (count + 7) // 8
    check_packed_size(packed.shape[-1] if packed.shape.rank else None, shape)
    leading = tf.shape(packed)[:-1]
    bits = tf.gather(BYTE_TO_FLOATS, tf.cast(packed, tf.int32))
    if count % 8:
        bits = tf.reshape(bits, tf.concat([leading, [size * 8]], 0))[..., :count]
    bits = tf.reshape(bits, tf.concat([leading, np.array(shape, np.int32)], 0))
    bits.set_shape(packed.shape[:-1].concatenate(shape))
    return bits


def unpacker(shape: Sequence[int]) -> Callable[[Any], Any]:
    """Return `unpack_bits` for this shape, in the form that is fastest inside tf.data."""
    # Compiled, the 8-bit table is about as fast as `tf.fill`. A 16-bit table is slower either way.
    unpack = partial(unpack_bits, shape=shape)
    if math.prod(shape) < _COMPILED_FROM:
        return unpack
    compiled: Callable[[Any], Any] = tf.function(unpack, jit_compile=True, autograph=False)
    return compiled


@keras.saving.register_keras_serializable("recordkit")
class UnpackBits(keras.layers.Layer):  # type: ignore[misc]
    """`unpack_bits` as a layer. Import `recordkit.tensorflow` before loading a model with one."""

    def __init__(self, shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape = tuple(int(n) for n in shape)

    def call(self, packed: Any) -> Any:
        return tf.cast(unpack_bits(packed, self.shape), self.compute_dtype)

    def compute_output_shape(self, input_shape: Sequence[int | None]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], *self.shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "shape": self.shape}
