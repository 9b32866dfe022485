"""Small pictures, and datasets of them."""

import io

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


def write_alaska(folder, count, side=24):
    """Write JPEG covers, and two versions with ±1 in known shares of the luma's coefficients."""
    import jpeglib

    for name in "Cover", "JMiPOD", "UERD", "Test":
        (folder / name).mkdir(parents=True)
    for number in range(count):
        photo(side, side, number).save(cover := folder / f"Cover/{number}.jpg", subsampling=0)
        for name, step in ("JMiPOD", 8), ("UERD", 2):
            image = jpeglib.read_dct(str(cover))
            image.Y[..., ::step] += (
                np.random.default_rng(number)
                .choice([-1, 1], image.Y[..., ::step].shape)
                .astype("i2")
            )
            image.write_dct(str(folder / name / cover.name))
    for number, name in enumerate(["=1+1", "b"]):
        photo(side, side, number).save(folder / f"Test/{name}.jpg", subsampling=0)
    return folder


def saved(image, kind, **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        stream, kind, **options
    )
    return stream.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif
