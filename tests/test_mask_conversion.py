"""Masks keep their class numbers through a conversion, and boxes their places. Pillow is the oracle."""

import io
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps

import recordkit as rk
from recordkit.columns import Ragged
from recordkit.errors import OptionError
from recordkit.images import mask_files
from recordkit.images.header import ImageError
from recordkit.sources.images.annotated import treated_boxes
from recordkit.sources.images.treatment import Treatment

MASK = rk.Field("uint8", (None, None, 1), role="mask")
SCHEMA = {
    "image": rk.Field("uint8", (None, None, 3), encoding="image"),
    "mask": MASK,
    "boxes": rk.Field("float32", (None, 4), role="boxes"),
    "labels": rk.Field("int64", (None,), follows="boxes"),
}


def numbers(seed=0, classes=6):
    return np.random.default_rng(seed).integers(0, classes, (16, 24), np.uint8)


def file_of(picture, kind="PNG", **options):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def with_palette(values):
    picture = Image.fromarray(values)
    picture.putpalette(np.random.default_rng(1).integers(0, 256, 48, np.uint8).tobytes())
    return picture


def photo(turn=1):
    (exif := Image.Exif())[274] = turn
    return file_of(np.zeros((16, 24, 3), np.uint8), "JPEG", exif=exif)


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def pairs(root, image, mask, rows=range(4)):
    places = {n: {"n": n // 2, "all": n, "split": ("train", "val")[n % 2]} for n in rows}
    write(root, {image.format(**own): photo() for own in places.values()})
    masks = {mask.format(**own): file_of(with_palette(numbers(n))) for n, own in places.items()}
    return write(root, masks)


def table(path, masks, turn=1, **others):
    cells = {"image": [photo(turn)] * len(masks), "mask": masks}
    files = {name: [{"bytes": data, "path": None} for data in each] for name, each in cells.items()}
    pq.write_table(pa.table(files | others), path)
    return path


def stored(source, out, **options):
    return rk.convert(source, out, split="train=1", shuffle=False, **options)["train"]


def sample(**changes):
    image = np.zeros((16, 24, 3), np.uint8)
    return {"image": image, "mask": numbers(), "boxes": [[1, 2, 5, 6]], "labels": [3]} | changes


def warnings(caplog):
    return " ".join(r.getMessage() for r in caplog.records if r.levelname == "WARNING")


@pytest.mark.parametrize("kind", ["PNG", "GIF", "BMP", "TIFF"])
def test_a_file_gives_the_numbers_that_it_holds(kind):
    values = numbers()
    cases = [(with_palette(values), values), (values, values), (values > 2, values > 2)]
    cases = cases[:1] if kind == "GIF" else [*cases, (np.dstack([values] * 3), values)]
    if kind in ("PNG", "TIFF"):
        cases.append((values * np.uint16(999),) * 2)
    for picture, expected in cases:
        data = file_of(picture, kind, optimize=False)
        png, _ = mask_files.stored(data, mask_files.probe(data).dtype)
        assert png[25] == 0  # Grey.
        np.testing.assert_array_equal(Image.open(io.BytesIO(png)), expected)


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_grey_of_few_bits_is_not_spread(depth):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    values = numbers(classes=2**depth)
    bits = np.unpackbits(values[..., None], axis=2)[..., -depth:].reshape(16, -1)
    rows = np.pad(np.packbits(bits, axis=1), ((0, 0), (1, 0)))
    header = b"IHDR" + struct.pack(">IIBBBBB", 24, 16, depth, 0, 0, 0, 0)
    chunks = map(chunk, (header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"))
    png, _ = mask_files.stored(b"\x89PNG\r\n\x1a\n" + b"".join(chunks), "uint8")
    np.testing.assert_array_equal(Image.open(io.BytesIO(png)), values)


def test_colours_jpeg_and_numbers_that_do_not_fit_are_refused():
    colours = file_of(with_palette(numbers()).convert("RGB"))
    for value, cause in (colours, "colours"), (photo(), "lossy"), (np.full((2, 2), -1), "-1"):
        with pytest.raises(ImageError, match=cause):
            mask_files.stored(value, "uint8")


@pytest.mark.parametrize(
    ("image", "mask", "path", "masks"),
    [
        ("images/{split}/{n}.jpg", "masks/{split}/{n}.png", "images", "masks"),
        ("images/{split}/{n}.jpg", "masks/{split}/{n}.png", "", "masks"),
        ("{split}/images/{n}.jpg", "{split}/masks/{n}_mask.png", "", ""),
        ("{split}/{n}.jpg", "{split}_masks/{n}.png", "", ""),
        ("{all}.jpg", "{all}_mask.png", "", ""),
        ("JPEGImages/{all}.jpg", "SegmentationClass/{all}.png", "", None),
    ],
)
def test_each_layout_pairs_an_image_with_its_own_mask(tmp_path, caplog, image, mask, path, masks):
    root = pairs(tmp_path / "in", image, mask)
    source = rk.sources.Images(root / path, masks=None if masks is None else root / masks)
    dataset = rk.convert(source, tmp_path / "out", split=None if "split" in image else "train=1")
    assert [*dataset.schema] == ["name", "image", "mask"]
    assert sum(map(len, dataset.values())) == 4
    assert not warnings(caplog)
    for split, records in dataset.items():
        for record in records:
            n = int(record["name"][-5])
            seed = 2 * n + (split == "val") if "split" in image else n
            np.testing.assert_array_equal(record["mask"][..., 0], numbers(seed))


def test_files_that_do_not_pair_are_named(tmp_path, caplog):
    root = pairs(tmp_path / "in", "images/{all}.jpg", "masks/{all}.png")
    stored(rk.sources.Images(root), tmp_path / "classes")
    assert "--masks" in warnings(caplog)
    (root / "masks/0.png").rename(root / "masks/9.png")
    write(root, {"masks/1.png": file_of(numbers()[:8]), "masks/2.bmp": file_of(numbers(), "BMP")})
    source = rk.sources.Images(root / "images", masks=root / "masks")
    with pytest.raises(rk.InputError, match=r"(?s)2\.bmp could be.*1\.png.* 8x24"):
        stored(source, tmp_path / "out")
    assert [*stored(source, tmp_path / "out", on_error="skip")["name"]] == ["3.jpg"]
    assert all(name in warnings(caplog) for name in ("0.jpg", "9.png"))


@pytest.mark.parametrize("turn", range(1, 9))
def test_masks_and_boxes_go_where_the_pixels_go(tmp_path, turn):
    values = np.zeros((16, 24), np.uint8)
    values[2:8, 6:14] = 5
    (exif := Image.Exif())[274] = turn
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file_of(values, exif=exif))))
    left, top = (upright.width - 12) // 2, (upright.height - 12) // 2
    expected = upright.crop((left, top, left + 12, top + 12)).resize((24, 36), Image.NEAREST)
    options = {"upright": True, "crop": 12, "resize": "36x24", "jpeg_quality": 50}
    mask = file_of(with_palette(values))
    write(tmp_path, {"images/a.jpg": photo(turn), "masks/a.png": mask})
    sources = (
        rk.sources.Images(tmp_path / "images", masks=tmp_path / "masks", **options),
        rk.sources.Parquet(table(tmp_path / "a.parquet", [mask], turn), mask="mask", **options),
    )
    for source in sources:
        data = source.take(np.arange(1))["mask"][0]
        np.testing.assert_array_equal(Image.open(io.BytesIO(data)), expected)
    treatment = Treatment(12, "36x24", None, None, upright=True)
    boxes = Ragged(np.float32([[0, 0, 1, 1], [6, 2, 14, 8]]), np.array([0, 2]))
    labels = {"labels": Ragged(np.array([7, 8]), boxes.offsets)}
    moved = treated_boxes(treatment, [treatment.probe(photo(turn))], boxes, labels)
    assert moved["boxes"].values.tolist() == [[*expected.getbbox()]]
    assert moved["labels"].values.tolist() == [8]


def test_an_append_and_an_update_know_the_masks(tmp_path):
    path = table(tmp_path / "a.parquet", [file_of(with_palette(numbers()))])
    stored(rk.sources.Parquet(path, mask="mask"), tmp_path / "table")
    path = table(tmp_path / "b.parquet", [file_of(with_palette(numbers(1)))])
    train = rk.convert(rk.sources.Parquet(path), tmp_path / "table", append=True)["train"]
    np.testing.assert_array_equal(train[1]["mask"][..., 0], numbers(1))
    layout = tmp_path / "in", "images/{all}.jpg", "masks/{all}.png"
    root = pairs(*layout)
    stored(rk.sources.Images(root, masks=root / "masks"), tmp_path / "out")
    train = rk.convert(rk.sources.Images(pairs(*layout, [4])), tmp_path / "out", update=True)[
        "train"
    ]
    np.testing.assert_array_equal(train[4]["mask"][..., 0], numbers(4))
    with pytest.raises(OptionError, match="--masks"):
        rk.convert(rk.sources.Images(root / "images"), tmp_path / "out", append=True)


def test_a_changed_mask_is_a_changed_input(tmp_path, cli):
    root = pairs(tmp_path / "in", "images/{all}.jpg", "masks/{all}.png")
    for seed in 5, 6:
        write(root, {"masks/0.png": file_of(numbers(seed))})
        source = rk.sources.Images(root / "images", masks=root / "masks")
        train = stored(source, tmp_path / "out", if_changed=True)
        np.testing.assert_array_equal(train[0]["mask"][..., 0], numbers(seed))
    assert f"--masks {root / 'masks'}" in cli("info", str(tmp_path / "out"), "--command")[1]


def test_a_conversion_warns_only_of_what_it_spoils(tmp_path, caplog):
    path = table(tmp_path / "a.parquet", [file_of(numbers())], bbox=[[1.0, 2, 3, 4]])
    stored(rk.sources.Parquet(path), tmp_path / "clean")
    assert not warnings(caplog)
    stored(rk.sources.Parquet(path, shorter_side=8), tmp_path / "small")
    assert all(text in warnings(caplog) for text in ("--mask mask", "'bbox'"))
    path = table(tmp_path / "b.parquet", [file_of(with_palette(numbers()))])
    stored(rk.sources.Parquet(path), tmp_path / "colours")
    assert "palette" in warnings(caplog)
    with pytest.raises(OptionError, match="'masc' is none"):
        len(rk.sources.Parquet(path, mask="masc"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"labels": [1, 2]}, "one for each"),
        ({"boxes": [[5, 5, 2, 2]]}, "width and height"),
        ({"boxes": [[0, 0, np.nan, 2]]}, "finite"),
        ({"mask": numbers()[:8]}, "8x24, and 'image' 16x24"),
    ],
)
def test_a_record_that_contradicts_its_roles_is_refused(tmp_path, changes, cause):
    rows = [sample(), sample(**changes), sample(boxes=[], labels=[])]
    with pytest.raises(rk.InputError, match=f"Record 1 .*{cause}"):
        stored(rk.sources.Records(rows, schema=SCHEMA), tmp_path / "out")
    assert (
        len(stored(rk.sources.Records(rows, schema=SCHEMA), tmp_path / "out", on_error="skip")) == 2
    )


def test_a_follower_needs_boxes_and_boxes_are_not_packed(tmp_path):
    schema = SCHEMA | {"boxes": rk.Field("float32", (None, 4))}
    with pytest.raises(OptionError, match="follows 'boxes'"):
        stored(rk.sources.Records([sample()], schema=schema), tmp_path / "out")
    with pytest.raises(OptionError, match="--pack"):
        stored(rk.sources.Records([sample()], schema=SCHEMA), tmp_path / "out", pack={"boxes": 4})


def test_roles_outlive_other_conversions(tmp_path):
    def roles(split):
        return [field.role or field.follows for field in split.schema.values()]

    def changed(record):
        return record | {name: record[name] + 1 for name in ("mask", "boxes", "labels")}

    rows, rename = [sample(mask=file_of(with_palette(numbers())))] * 2, {"boxes": "b"}
    first = stored(rk.sources.Records(rows, schema=SCHEMA), tmp_path / "first")
    np.testing.assert_array_equal(first[0]["mask"][..., 0], numbers())
    ways = [{}, {"map": changed}, {"raw": ["labels"]}, {"classes": {"labels": [*"43"]}}]
    for n, options in enumerate(ways):
        assert roles(stored(first, tmp_path / f"{n}", workers=1, **options)) == roles(first)
    for source in (
        rk.sources.TFRecord(tmp_path / "first", rename=rename),
        rk.sources.Records(rows, schema=SCHEMA, rename=rename),
    ):
        assert roles(source) == [None, "mask", "boxes", "b"]
