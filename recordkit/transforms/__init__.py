"""What a loader's `transform=` can do to each record.

A transform is a step, or a list of steps. A step is one of the classes here, or any function
`fn(record, rng)` that returns the record. The built-in steps act on all the image fields with one
draw, or on those in `fields`. With no image field, they act on the only array of pixels. A field
with the role "mask", or that any step names in `masks`, is resized to the nearest neighbour, and is
never normalized. Masks and boxes with a role move whenever the record's image does.
"""

from recordkit.transforms.colour import ColorJitter, RandomErasing
from recordkit.transforms.geometry import (
    CenterCrop,
    Dihedral,
    Letterbox,
    RandomCrop,
    RandomFlip,
    RandomResizedCrop,
    Resize,
)
from recordkit.transforms.steps import ChannelsFirst, Normalize, OneStego

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "ColorJitter",
    "Dihedral",
    "Letterbox",
    "Normalize",
    "OneStego",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
]
