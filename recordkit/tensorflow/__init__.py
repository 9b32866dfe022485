"""Datasets as `tf.data` pipelines."""

from recordkit.tensorflow.bits import UnpackBits, unpack_bits
from recordkit.tensorflow.image_ops import unpair
from recordkit.tensorflow.loading import load
from recordkit.tensorflow.parsing import parser

__all__ = ["UnpackBits", "load", "parser", "unpack_bits", "unpair"]
