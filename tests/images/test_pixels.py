"""Every pixel exact, in every reader, against decoders other than ours."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import png
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import recordkit as rk
import recordkit.tensorflow as rktf
from recordkit.dataset.dataset import contents_of
from recordkit.images import formats
from tests.oracles import examples
from tests.pictures import saved, turned

RGB = np.random.default_rng(0).integers(0, 256, (37, 45, 3), "u1")
DEEP = np.random.default_rng(0).integers(0, 65536, (37, 45, 3), "u2")


def converted(tmp_path, contents, **options):
    (tmp_path / "in").mkdir()
    for number, content in enumerate(contents):
        (tmp_path / "in" / f"{number:03d}.jpg").write_bytes(content)  # The ending means nothing.
    source = rk.sources.Images(tmp_path / "in", **options)
    return rk.convert(source, tmp_path / "out", split="train=1", shuffle=False)["train"]


def assert_all_readers_give(split, expected, **options):
    readers = [rk.Loader(split, 1, **options)]
    readers += [rktf.load(split, 1, engine=engine, **options) for engine in ("indexed", "graph")]
    for reader in readers:
        for batch, pixels in zip(reader, expected, strict=True):
            found = np.asarray(batch["image"])[0]
            np.testing.assert_array_equal(
                found, np.atleast_3d(pixels), str(batch["name"]), strict=True
            )


def through_pillow(content, mode):
    return content, np.asarray(Image.open(io.BytesIO(content)).convert(mode))


PALETTE = Image.fromarray(RGB).quantize(200)
CASES = {
    "pgm below its range": (
        b"P5 #c\n45 37\n100\n" + (RGB[..., 0] % 101).tobytes(),
        RGB[..., 0] % 101,
    ),
    "pgm from windows": (b"P5\r\n45 37\r\n255\r\n" + RGB[..., 0].tobytes(), RGB[..., 0]),
    "plain pgm": (b"P2\n2 1\n4095\n7 # c\n4000\n", np.array([[7, 4000]], "u2")),
    "deep ppm": (b"P6 45 37 65535\n" + DEEP.astype(">u2").tobytes(), DEEP),
    "pbm": (saved(RGB[..., 0] > 99, "ppm"), (RGB[..., 0] > 99) * np.uint8(255)),
    "palette png": through_pillow(saved(PALETTE, "png"), "RGB"),
    "palette bmp": through_pillow(saved(PALETTE, "bmp"), "RGB"),
    "gif with a clear colour": through_pillow(saved(PALETTE, "gif", transparency=3), "RGBA"),
    "webp": (saved(RGB, "webp", lossless=True), RGB),
    "deep tiff": (imagecodecs.tiff_encode(DEEP, photometric="rgb"), DEEP),
    "big-endian tiff": (saved(DEEP[..., 0].astype(">u2"), "tiff"), DEEP[..., 0]),
    "cmyk jpeg": through_pillow(saved(Image.fromarray(RGB).convert("CMYK"), "jpeg"), "RGB"),
    "turned jpeg": through_pillow(saved(RGB, "jpeg", quality=100, exif=turned(6)), "RGB"),
}


@pytest.mark.slow
@pytest.mark.parametrize("store", ["pixels", "encoded"])
@pytest.mark.parametrize("case", CASES)
def test_each_format_keeps_its_values(tmp_path, case, store):
    content, pixels = CASES[case]
    assert_all_readers_give(converted(tmp_path, [content], store=store), [pixels])


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_never_turned(orientation, compression):
    content = saved(RGB, "tiff", exif=turned(orientation), compression=compression)
    assert np.array_equal(formats.decode(content)[1], RGB)


def test_float_tiff_is_kept_as_float(tmp_path):
    values = RGB[..., 0] / np.float32(255)
    assert_all_readers_give(converted(tmp_path, [saved(values, "tiff")]), [values])


def test_jpeg_keeps_its_bytes_and_decodes_alike_everywhere(tmp_path):
    contents = [saved(RGB, "jpeg", subsampling=kind, quality=95) for kind in (0, 1, 2)]
    contents += [saved(RGB[:20], "jpeg", progressive=True), saved(RGB[..., 0], "jpeg")]
    split = converted(tmp_path, contents)
    assert [example["image"][0] for example in examples(split.files)] == contents
    assert_all_readers_give(split, [through_pillow(content, "RGB")[1] for content in contents])


@pytest.mark.parametrize(("channels", "mode"), [(None, "RGBA"), (1, "L"), (2, "LA"), (3, "RGB")])
def test_mixed_channels_and_sizes(tmp_path, channels, mode):
    rgba = np.dstack([RGB, RGB[::-1, :, 0]])
    contents = [saved(a, "png") for a in (RGB[:9, :1, 0], rgba[:, :7, 2:], RGB, rgba[:30])]
    split = converted(tmp_path, contents, channels=channels)
    assert_all_readers_give(split, [through_pillow(content, mode)[1] for content in contents])
    with pytest.raises(rk.InputError, match="image_size"):
        rk.Loader(split, 2)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(16, 20), (50, 45), (3, 90)])
@pytest.mark.parametrize("same_size", [True, False])
def test_image_size_is_pillows_bilinear_resize(tmp_path, size, same_size):
    images = [RGB, RGB[::-1] if same_size else RGB[:11, :29]]
    split = converted(tmp_path, [saved(image, "png") for image in images])
    across = [Image.fromarray(a).resize((size[1], len(a)), Image.BILINEAR) for a in images]
    expected = [np.asarray(image.resize(size[::-1], Image.BILINEAR)) for image in across]
    assert_all_readers_give(split, expected, image_size=size)
    assert rktf.load(split, 2, image_size=size).element_spec["image"].shape[1:] == (*size, 3)


def test_deep_images_resize_alike_everywhere(tmp_path):
    split = converted(tmp_path, [imagecodecs.png_encode(a) for a in (DEEP, DEEP[:9].copy())])
    (batch,) = rk.Loader(split, 2, image_size=12)
    near = Image.fromarray(DEEP[..., 0].astype("f4")).resize((12, 12), Image.BILINEAR)
    assert np.abs(batch["image"][0, ..., 0] - np.asarray(near)).max() < 1.5
    assert_all_readers_give(split, batch["image"], image_size=12)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 4), st.sampled_from(["u1", "u2"]))
def test_our_png_holds_any_small_shape(height, width, channels, dtype):
    pixels = np.arange(height * width * channels, dtype=dtype).reshape(height, width, channels)
    content = formats.png.encode(pixels)
    assert np.array_equal(pypng_pixels(content), pixels)
    assert np.array_equal(formats.decode(content)[1], pixels)


def bomb():
    header = b"IHDR" + struct.pack(">IIBBBBB", 60_000, 60_000, 8, 0, 0, 0, 0)
    return (
        saved(RGB, "png")[:12]
        + header
        + struct.pack(">I", zlib.crc32(header))
        + saved(RGB, "png")[33:]
    )


BAD = {
    "empty": (b"", "empty"),
    "text": (b"<html>", "not PNM"),
    "cut png": (saved(RGB, "png")[:-20], "cut short"),
    "cut pgm": (saved(RGB[..., 0], "ppm")[:-1], "cut short"),
    "pgm copied as text": (saved(RGB[..., 0], "ppm").replace(b"\n", b"\r\n"), "copied as text"),
    "cut jpeg": (saved(RGB, "jpeg")[:900], "JPEG"),
    "cut and closed jpeg": (saved(RGB, "jpeg")[:900] + b"\xff\xd9", "premature end"),
    "cut bmp": (saved(RGB, "bmp")[:900], "BMP"),
    "bomb": (bomb(), "limit"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_fails_by_name_or_is_skipped_and_listed(tmp_path, case):
    content, cause = BAD[case]
    with pytest.raises(rk.InputError, match=rf"001\.jpg: .*{cause}"):
        converted(tmp_path, [saved(RGB, "png"), content, saved(RGB, "png")], channels=3)
    source = rk.sources.Images(tmp_path / "in", channels=3)
    split = rk.convert(source, tmp_path / "out", split="train=1", on_error="skip", shards=3)[
        "train"
    ]
    assert sorted(record["name"] for record in split) == ["000.jpg", "002.jpg"]
    assert "001.jpg" in (tmp_path / "out" / "manifest.json").read_text()
    assert rk.verify(tmp_path / "out") == []


def pypng_pixels(content):
    width, height, rows, info = png.Reader(bytes=content).read()
    pixels = np.array([*map(list, rows)]).reshape(height, width, -1)
    most = 2 ** info["bitdepth"] - 1
    if info.get("palette") and info["planes"] == 1:
        return np.array(info["palette"], "u1")[pixels[..., 0]]
    if "transparent" in info:
        pixels = np.dstack([pixels, most * (pixels != info["transparent"]).any(axis=2)])
    return pixels.astype("u2") if most > 255 else (pixels * 255 // most).astype("u1")


@pytest.mark.slow
@pytest.mark.parametrize("store", [None, "encoded"])
def test_the_valid_files_of_pngsuite_equal_pypng(real_data, new_folder, store):
    groups = {}
    for path in sorted((real_data / "pngsuite").glob("[!x]*.png")):
        pixels = pypng_pixels(path.read_bytes())
        key = pixels.dtype, pixels.shape[2], store or pixels.shape[:2] == (32, 32)
        groups.setdefault(key, []).append((path.read_bytes(), pixels))
    assert sum(map(len, groups.values())) == 161
    for group in groups.values():
        contents, expected = zip(*group, strict=True)
        assert_all_readers_give(converted(new_folder(), contents, store=store), expected)


def test_the_invalid_files_of_pngsuite_are_refused_by_name(real_data, tmp_path):
    source = rk.sources.Images(real_data / "pngsuite")
    dataset = rk.convert(source, tmp_path, on_error="skip")
    assert sum(map(len, dataset.values())) == 161
    named = sorted(line.partition(": ")[0] for line in contents_of(dataset).manifest.skipped)
    assert named == sorted(map(str, (real_data / "pngsuite").glob("x*.png")))
    assert len(named) == 14
