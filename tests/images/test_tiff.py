"""TIFF with many bands keeps every value, and a file's other pages are not lost in silence."""

import io
import re

import imagecodecs
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import recordkit as rk
import recordkit.tensorflow as rktf
import recordkit.transforms as T
from recordkit.errors import OptionError
from recordkit.images import formats
from recordkit.images.header import ImageError
from tests.pictures import saved


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tile(bands=13, dtype="uint16", size=(20, 24), seed=0):
    values = np.random.default_rng(seed).uniform(-3000, 3000, (*size, bands))
    return (values if dtype[0] == "f" else values.astype(int)).astype(dtype)


def tiff(pixels, planar=False, photometric="minisblack", **options):
    return imagecodecs.tiff_encode(
        (np.moveaxis(pixels, -1, 0) if planar else pixels).copy(),  # libtiff swaps bytes in place.
        photometric=photometric,
        planarconfig="separate" if planar else "contig",
        extrasample=0,
        **options,
    )


@pytest.fixture
def convert(tmp_path):
    def run(files, folder="in", writing=None, **options):
        (tmp_path / folder).mkdir()
        for n, file in enumerate(files):
            (tmp_path / folder / f"{folder}{n}.tif").write_bytes(file)
        source = rk.sources.Images(folder, **options)
        return rk.convert(source, "out", split="train=1", shuffle=False, **writing or {})["train"]

    return run


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    "dtype", ["uint8", "int8", "uint16", "int16", "int32", "float16", "float32", "float64"]
)
def test_bands_are_decoded_exactly(planar, dtype):
    layouts = [
        {},
        {"compression": "lzw", "predictor": True},
        {"compression": "deflate", "tile": (16, 16)},
        {"compression": "zstd", "bigtiff": True, "byteorder": ">"},
    ]
    for bands in 2, 3, 4, 5, 13:
        for layout in layouts:
            pixels = tile(bands, dtype)
            found = formats.decode(tiff(pixels, planar, **layout))[1]
            np.testing.assert_array_equal(found, pixels, f"{bands} {layout}", strict=True)


def test_a_band_after_rgb_is_kept_unless_rgb_is_asked_for(convert):
    pixels = tile(4, "uint8")
    files = [tiff(pixels, photometric="rgb")]
    np.testing.assert_array_equal(convert(files)[0]["image"], pixels)
    split = convert(files, "rgb", {"overwrite": True}, channels=3)
    np.testing.assert_array_equal(split[0]["image"], pixels[..., :3])


def test_bands_with_jpeg_inside_are_read_only_where_libtiff_keeps_them():
    pixels = np.full((16, 16, 4), [10, 40, 70, 100], "u1")
    found = formats.decode(tiff(pixels, photometric="rgb", compression="jpeg"))[1]
    np.testing.assert_array_equal(found, pixels)
    with pytest.raises(ImageError, match="JPEG inside"):
        formats.decode(tiff(pixels, compression="jpeg"))


@pytest.mark.parametrize("bands", [2, 4, 13])
def test_bands_are_shrunk_one_by_one_and_never_as_jpeg(convert, bands):
    pixels = tile(bands, "uint8")
    planes = [Image.fromarray(pixels[..., n]) for n in range(bands)]
    expected = np.dstack([plane.resize((12, 10), Image.Resampling.BILINEAR) for plane in planes])
    split = convert([tiff(pixels)], shorter_side=10, store="encoded" if bands == 4 else None)
    np.testing.assert_array_equal(split[0]["image"], expected)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_every_reader_and_step_takes_bands(convert, dtype):
    tiles = np.stack([tile(13, dtype, seed=n) for n in range(2)])
    split = convert(map(tiff, tiles))
    readers = [rktf.load(split, 2, engine=engine) for engine in ("indexed", "graph")]
    for reader in rk.Loader(split, 2), *readers:
        np.testing.assert_array_equal(next(iter(reader))["image"], tiles, strict=True)
    steps = [T.CenterCrop(8), T.RandomFlip(), T.Normalize(range(13), 2), T.ChannelsFirst()]
    scaled = tiles[0] / (1 if dtype == "float32" else np.iinfo(dtype).max)
    window = np.moveaxis((scaled[6:14, 8:16] - np.arange(13)) / 2, -1, 0)
    (batch,) = rk.Loader(split.select([0] * 16), 16, transform=steps)
    flipped = [not np.allclose(image, window, atol=1e-5) for image in batch["image"]]
    assert 0 < sum(flipped) < 16
    np.testing.assert_allclose(
        batch["image"], [window[..., :: 1 - 2 * f] for f in flipped], 1e-5, 1e-5
    )


@pytest.mark.slow
def test_bands_are_shown_and_exported(convert, cli, tmp_path):
    convert([tiff(tile())])
    assert "uint16, from" in cli("head", "out")[1]
    assert cli("report", "out", "-o", "report.html")[0] == 0
    assert "image[..., :3]" in (tmp_path / "report.html").read_text()
    assert cli("export", "out", "-o", "table")[0] == 0
    (cell,) = pq.read_table(next(tmp_path.glob("table/**/*.parquet")))["image"].to_pylist()
    assert np.ravel(cell).tolist() == tile().ravel().tolist()


@pytest.mark.parametrize(
    ("other", "options", "words"),
    [
        (tile(), {"channels": 3}, "13 bands, .* --channels cannot"),
        (tile(), {"background": "white"}, "--background cannot"),
        (tile(), {"jpeg_quality": 80}, "--jpeg-quality"),
        (tile(), {"store": "encoded"}, "Leave out --store encoded"),
        (tile(size=(9, 9)), {}, "13 bands .* Pass --crop or --resize.$"),
        (tile(12), {}, "13 or 12 bands"),
    ],
)
def test_what_bands_cannot_take_is_refused(convert, other, options, words):
    with pytest.raises((rk.InputError, OptionError), match=words):
        convert([tiff(tile()), tiff(other)], **options)


@pytest.mark.parametrize(("first", "later"), [(4, 13), (13, 1)])
def test_an_append_has_the_same_bands(convert, first, later):
    convert([tiff(tile(first))])
    with pytest.raises(rk.InputError, match="An append cannot change the schema"):
        convert([tiff(tile(later))], "later", {"append": True})


@pytest.mark.parametrize("compression", [None, "deflate"])
@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated)")
def test_a_cut_file_is_refused(convert, compression):
    file = tiff(tile(), compression=compression)
    with pytest.raises(rk.InputError, match=r"in1\.tif"):
        convert([file, file[: len(file) // 2]])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_further_pages_are_a_warning_and_overviews_are_not(convert, dtype):
    page = Image.fromarray(tile(1, dtype)[..., 0])
    stack = saved(page, "tiff", save_all=True, append_images=[page])
    with pytest.raises(rk.InputError, match="1 TIFF file with several pages"):
        convert([stack], "stack", {"strict": True})
    small = page.resize((12, 10))
    pyramid = saved(page, "tiff", save_all=True, append_images=[small], tiffinfo={254: 1})
    assert Image.open(io.BytesIO(pyramid)).n_frames == 2
    assert convert([pyramid], "pyramid", {"strict": True})[0]["image"].shape == (20, 24, 1)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 16}, {"tile": (16, 16)}], ids=str)
def test_rows_that_the_file_lacks_are_not_made_up(dtype, layout):
    pixels = tile(1, dtype, (32, 24))
    data = bytearray(imagecodecs.tiff_encode(pixels[..., 0], **layout))
    assert np.array_equal(formats.decode(bytes(data))[1], pixels)
    data[re.search(rb"\x01\x01[\3\4]\0\x01\0\0\0 ", data).end() - 1] = 48  # The height.
    with pytest.raises(ImageError, match=r"it has [24] of [36] strips or tiles"):
        formats.decode(bytes(data))
