"""What `recordkit.convert` can read."""

from recordkit.sources.arrays import Arrays
from recordkit.sources.binary import Binary
from recordkit.sources.mnist import Mnist
from recordkit.sources.source import Source

__all__ = ["Arrays", "Binary", "Mnist", "Source"]
