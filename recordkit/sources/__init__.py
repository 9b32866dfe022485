"""What `recordkit.convert` can read."""

from recordkit.sources.arrays import Arrays
from recordkit.sources.binary import Binary
from recordkit.sources.images import Images
from recordkit.sources.mnist import Mnist
from recordkit.sources.source import Source
from recordkit.sources.stego import Stego

__all__ = ["Arrays", "Binary", "Images", "Mnist", "Source", "Stego"]
