"""Datasets as `tf.data` pipelines."""

from recordkit.tensorflow.bits import UnpackBits, unpack_bits
from recordkit.tensorflow.loading import load
from recordkit.tensorflow.parsing import parser
from recordkit.tensorflow.pictures import unpair

__all__ = ["UnpackBits", "load", "parser", "unpack_bits", "unpair"]
