"""Small pictures, and datasets of them."""

import numpy as np
from PIL import Image

import recordkit as rk
from tests.oracles import Columns


def photo(height, width, seed=0):
    """Return a picture that has detail, but is as smooth as a photo."""
    coarse = np.random.default_rng(seed).integers(
        0, 256, (height // 6 + 2, width // 6 + 2, 3), "u1"
    )
    return Image.fromarray(coarse).resize((int(width), int(height)), Image.Resampling.BICUBIC)


def of_pixels(folder, **arrays):
    """Return a split whose arrays of four axes are images."""
    schema = {
        name: rk.Field(a.dtype.name, a.shape[1:], encoding="pixels" if a.ndim == 4 else None)
        for name, a in arrays.items()
    }
    return rk.convert(Columns(schema, arrays), folder, split="train=1", shuffle=False)["train"]
