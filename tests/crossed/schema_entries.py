"""The axes `schema` and `classes`: what the rows hold. Rows are dicts of plain Python values."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field

import imagecodecs
import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

import recordkit as rk
from recordkit.images.tiles import can_tile


@dataclass(frozen=True)
class Column:
    """A column's type for recordkit and for Arrow, and `draw(rng, id)`, which gives a value."""

    field: rk.Field | None
    arrow: pa.DataType
    draw: Callable


@dataclass(frozen=True)
class Schema:
    """Columns besides `COMMON`. `options` go to each source that takes them."""

    columns: dict[str, Column]
    options: dict = field(default_factory=dict)
    unlabelled: bool = False  # Whether some rows have no label.


@dataclass(frozen=True)
class Picture:
    """An image file, and the pixels that a reader must give for it."""

    file: bytes = field(repr=False)
    ending: str
    pixels: list


def numbers(dtype, draw, shape=(), optional=False):
    arrow = pa.from_numpy_dtype(np.dtype(dtype))
    return Column(
        rk.Field(dtype, shape, optional=optional), pa.list_(arrow) if shape else arrow, draw
    )


def some(rng, count, most=100):
    return [rng.randrange(most) for _ in range(count)]


def _saved(pixels, kind):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def _noise(rng, *shape):
    return np.frombuffer(rng.randbytes(int(np.prod(shape))), "u1").reshape(shape)


def _png(rng, n):
    pixels = _noise(rng, 4, 5, 3)
    return Picture(_saved(pixels, "PNG"), "png", pixels.tolist())


def _jpeg(rng, n):
    file = _saved(_noise(rng, 8, 8) if n % 5 == 3 else _noise(rng, 8, 8, 3), "JPEG")
    return Picture(file, "jpg", np.asarray(Image.open(io.BytesIO(file)).convert("RGB")).tolist())


def _large(rng, n):
    """One shade of grey stays exact when it is shrunk and stored as JPEG."""
    pixels = np.full((16, 16, 3), rng.randrange(256), "u1")
    return Picture(_saved(pixels, "PNG"), "png", pixels[:8, :8].tolist())


def _sideways(rng, n):
    """It has alpha and one of the eight orientations, and is 4 x 5 once it is upright."""
    (exif := Image.Exif())[274] = 1 + n % 8
    pixels = _noise(rng, *((4, 5) if exif[274] < 5 else (5, 4)), 4)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", exif=exif)
    upright = ImageOps.exif_transpose(Image.open(file))
    shown = Image.alpha_composite(Image.new("RGBA", upright.size, "teal"), upright)
    return Picture(file.getvalue(), "png", np.asarray(shown)[..., :3].tolist())


def _bands(rng, n):
    pixels = _noise(rng, 4, 5, 6)
    file = imagecodecs.tiff_encode(
        pixels, photometric="minisblack", planarconfig="contig", extrasample=0
    )
    return Picture(file, "tif", pixels.tolist())


def _image(draw, *shape, encoding="image"):
    return {"image": Column(rk.Field("uint8", shape, encoding=encoding), _FILE, draw)}


def _wide(rng, n):
    """Its sides are powers of two, so that a box's edges stay exact as fractions of them."""
    pixels = _noise(rng, 4, 8, 3)
    return Picture(_saved(pixels, "PNG"), "png", pixels.tolist())


def _palette(rng, n):
    indices = _noise(rng, 4, 8) % 6
    (image := Image.fromarray(indices)).putpalette(rng.randbytes(768))
    image.save(file := io.BytesIO(), "PNG")
    return Picture(file.getvalue(), "png", indices.tolist())


def _boxes(rng, n):
    return [[k + 0.5, rng.randrange(2), 5 + rng.randrange(4), 3.5] for k in range((n + 1) % 4)]


def _text(rng, n):
    return f"row {n} " + "é, long" * rng.choice([0, 0, 1, 3, 90]) + "."


def _readings(rng, n):
    """Only the first rows have a null, so other splits and later batches have none."""
    return [None if n < 4 and place else value + 0.5 for place, value in enumerate(some(rng, 2))]


def _person(rng, n):
    """Each member has gaps, so that a null struct could pass for one that holds only nulls."""
    city = rng.choice(["Oslo", "Lima"])
    return {"age": None if n % 3 == 0 else n, "home": {"city": None if n % 3 == 1 else city}}


def _chat(rng, n):
    """Only the first rows have a null member, so other splits and later batches have none."""
    scores = [None if n < 4 and turn else turn + 0.5 for turn in range((n + 2) % 4)]
    return [{"role": rng.choice(["user", "bot"]), "score": score} for score in scores]


_FILE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_CHAT = pa.list_(pa.struct({"role": pa.string(), "score": pa.float64()}))
TAGS = ["O", "PER", "LOC"]
_PERSON = pa.struct({"age": pa.int64(), "home": pa.struct({"city": pa.string()})})

COMMON = {
    "id": numbers("int64", lambda rng, n: n),
    "group": numbers("int64", lambda rng, n: rng.randrange(12 + n // 8)),
    "count": numbers("uint16", lambda rng, n: rng.randrange(100)),
    "weight": numbers("float64", lambda rng, n: rng.randrange(100) + 0.25),
}

SCHEMAS = {
    "fixed": Schema({"features": numbers("float32", lambda rng, n: [*some(rng, 2), 0.5], (3,))}),
    "text": Schema({"text": Column(rk.Field("string"), pa.string(), _text)}),
    "lists": Schema({"tokens": numbers("int64", lambda rng, n: some(rng, (n + 1) % 7), (None,))}),
    "gaps": Schema(
        {"age": numbers("int64", lambda rng, n: None if n % 4 == 1 else n, optional=True)},
        unlabelled=True,
    ),
    "gaps_in_lists": Schema({"readings": Column(None, pa.list_(pa.float64()), _readings)}),
    "structs": Schema({"person": Column(None, _PERSON, _person)}),
    "object_lists": Schema({"chat": Column(None, _CHAT, _chat)}),
    "class_lists": Schema(
        {"tags": Column(None, pa.list_(pa.int64()), lambda rng, n: rng.choices(TAGS, k=1 + n % 4))}
    ),
    "png": Schema(_image(_png, 4, 5, 3)),
    "jpeg": Schema(_image(_jpeg, 8, 8, 3)),
    "tiled": Schema(_image(_jpeg, 8, 8, 3), {"store": "tiled" if can_tile() else "encoded"}),
    "shrunk": Schema(_image(_large, None, None, 3), {"shorter_side": 8}),
    "as_shown": Schema(_image(_sideways, 4, 5, 3), {"upright": True, "background": "teal"}),
    "bands": Schema(_image(_bands, 4, 5, 6, encoding="pixels")),
    "boxes": Schema(
        _image(_wide, 4, 8, 3)
        | {
            "boxes": Column(rk.Field("float32", (None, 4), role="boxes"), pa.null(), _boxes),
            "labels": Column(
                rk.Field("int64", (None,), classes=TAGS, follows="boxes"),
                pa.null(),
                lambda rng, n: rng.choices(TAGS, k=(n + 1) % 4),
            ),
        }
    ),
    "mask": Schema(
        _image(_wide, 4, 8, 3)
        | {
            "mask": Column(
                rk.Field("uint8", (4, 8, 1), encoding="image", role="mask"), _FILE, _palette
            )
        },
        {"mask": "mask"},
    ),
    "bits": Schema(
        {"flags": Column(rk.Field("bits", (11,)), pa.null(), lambda rng, n: some(rng, 11, 2))}
    ),
}

# The values of `label`: three for the first rows, and one that comes later. Without the first,
# those of `signed` and `codes` look like class numbers.
CLASSES = {
    "counted": [0, 1, 2, 3],
    "words": ["emu", "cat", "dog", "ant"],
    "signed": [-1, 1, 7, 4],
    "codes": ["V12", "401", "25", "3"],
}
