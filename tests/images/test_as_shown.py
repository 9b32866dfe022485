"""--upright and --background give what Pillow gives, in every source that takes them."""

import io
import tarfile
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageOps, PngImagePlugin

import recordkit as rk
from recordkit.errors import OptionError
from recordkit.images.background import Background
from tests.pictures import saved, turned

RGBA = np.random.default_rng(0).integers(0, 256, (10, 16, 4), "u1")
RGB = np.ascontiguousarray(RGBA[..., :3])
SOURCES = {"images": rk.sources.Images, "parquet": rk.sources.Parquet, "tar": rk.sources.Tar}


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(files, kind="images", path="in"):
    Path(path).mkdir()
    if kind == "parquet":
        cells = [{"bytes": file, "path": None} for file in files]
        pq.write_table(pa.table({"image": cells}), f"{path}/all.parquet")
    elif kind == "tar":
        with tarfile.open(f"{path}/all.tar", "w") as archive:
            for n, file in enumerate(files):
                (member := tarfile.TarInfo(f"{path}{n:02}.png")).size = len(file)
                archive.addfile(member, io.BytesIO(file))
    else:
        for n, file in enumerate(files):
            Path(path, f"{path}{n:02}.png").write_bytes(file)
    return path


def source(files, kind="images", path="in", **options):
    options |= {"rename": {"png": "image"}} if kind == "tar" else {}
    return SOURCES[kind](written(files, kind, path), **options)


def converted(*arguments, **options):
    return rk.convert(source(*arguments, **options), "out", split="train=1", shuffle=False)["train"]


def assert_images(split, expected):
    for record, image in zip(split, expected, strict=True):
        np.testing.assert_array_equal(record["image"], np.atleast_3d(image), strict=True)


def stored_files(split):
    return list(next(iter(rk.Loader(split, len(split), decode=False)))["image"])


def transposed(file):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file)))


def composited(image, colour):
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image.convert("RGBA"))


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("form", ["jpeg", "png", "webp", "tiff"])
def test_all_eight_orientations(kind, form):
    files = [saved(RGB, form, exif=turned(n)) for n in range(10)]
    split = converted(files, kind, upright=True)
    assert_images(split, map(transposed, files))
    if form in ("jpeg", "png"):
        kept = [a == b for a, b in zip(stored_files(split), files, strict=True)]
        assert np.flatnonzero(kept).tolist() == [0, 1, 9]


def test_a_png_may_give_its_turn_after_its_pixels_or_as_text():
    file = saved(
        np.tile(RGB, (1, 4, 1)) ^ np.arange(64, dtype="u1")[:, None], "png", exif=turned(6)
    )
    start, end = file.index(b"eXIf") - 4, file.index(b"IDAT") - 4
    files = [file[:start] + file[end:-12] + file[start:end] + file[-12:]]
    for key, text in {
        "Raw profile type exif": "\nexif\n0\n" + turned(8).tobytes().hex(),
        "XML:com.adobe.xmp": '<x tiff:Orientation="5"/>',
    }.items():
        (info := PngImagePlugin.PngInfo()).add_itxt(key, text, zip=True)
        files.append(saved(RGB, "png", pnginfo=info))
    split = converted(files, upright=True, crop=(16, 10))
    top = np.asarray(transposed(files[0]))[24:40]
    assert_images(split, [top, *map(transposed, files[1:])])


def test_a_deep_tiff_is_turned():
    files = [saved(RGB[..., 0] * np.uint16(200), "tiff", exif=turned(n)) for n in range(1, 9)]
    assert_images(converted(files, upright=True), map(transposed, files))


def test_the_turn_comes_before_the_crop():
    file = saved(RGB, "jpeg", exif=turned(6))
    assert_images(
        converted([file], upright=True, crop=(13, 7)), [transposed(file).crop((1, 1, 8, 14))]
    )
    with pytest.raises(rk.InputError, match="16x10, smaller than the crop"):
        source([file], path="wide", upright=True, crop=(7, 13))


def test_a_turned_jpeg_that_is_small_enough_is_still_turned():
    split = converted([saved(RGB, "jpeg", exif=turned(6))], upright=True, shorter_side=20)
    image = Image.open(io.BytesIO(stored_files(split)[0]))
    assert (image.format, image.size, image.getexif().get(274)) == ("JPEG", (10, 16), None)


@pytest.mark.parametrize("colour", [(0, 1, 2), (127, 128, 255), (77, 200, 254)])
def test_every_value_and_alpha_blend_as_in_pillow(colour):
    values, alpha = np.indices((256, 256), "u1")
    pixels = np.dstack([values, values, values, alpha])
    expected = composited(Image.fromarray(pixels), colour).convert("RGB")
    np.testing.assert_array_equal(Background.of(colour).under(pixels), expected)


@pytest.mark.parametrize("kind", SOURCES)
def test_every_kind_of_alpha_is_blended(kind):
    image = Image.fromarray(RGBA)
    files = [
        saved(RGB, "png"),
        *(saved(image, form) for form in ("png", "tiff", "webp")),
        saved(image.convert("LA"), "png"),
        saved(image.quantize(20), "png"),
        saved(image.convert("RGB").quantize(20), "gif", transparency=3),
        saved(RGB, "png", transparency=tuple(RGB[0, 0].tolist())),
    ]
    split = converted(files, kind, background="orange", store="encoded")
    assert_images(
        split, [composited(Image.open(io.BytesIO(f)), "orange").convert("RGB") for f in files]
    )
    assert stored_files(split)[0] == files[0]


def test_grey_stays_grey_on_grey():
    image = Image.fromarray(RGBA).convert("LA")
    split = converted([saved(image, "png")], background="white")
    assert_images(split, [composited(image, "white").convert("L")])


def test_sixteen_bits_are_blended_at_their_depth():
    deep = np.random.default_rng(0).integers(0, 65536, (9, 7, 4), "u2")
    share = deep[..., 3:] / 65535
    expected = np.rint(deep[..., :3] * share + np.array([65535, 257, 0]) * (1 - share))
    split = converted([imagecodecs.png_encode(deep)], background=(255, 1, 0))
    assert_images(split, [expected.astype("u2")])


@pytest.mark.parametrize("grey", ["gray", "#808080", "128", "128,128, 128", 128, [128] * 3])
def test_a_colour_has_many_spellings(grey):
    assert str(Background.of(grey)) == "#808080"


@pytest.mark.parametrize("colour", ["whit", "", "#ffffff00", 256, -1, 0.5, (1, 2), "1,2,300", True])
def test_a_bad_colour_is_refused(colour):
    with pytest.raises(OptionError, match="--background cannot be"):
        rk.sources.Images("in", background=colour)


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("dropping", ["--channels=3", "--shorter-side=8"])
def test_the_summary_names_the_options_until_they_are_given(cli, kind, dropping):
    command = "convert", kind, written([saved(RGBA, "png", exif=turned(3))] * 2, kind), dropping
    said = "".join(cli(*command, "-o", "plain")[1:])
    assert "pass --upright" in said
    assert "pass --background" in said
    said = "".join(cli(*command, "--upright", "--background", "0", "-o", "shown")[1:])
    assert "2 images turned upright; 2 images blended onto #000000" in said
    assert "--upright" not in said
    assert "--background" not in said


@pytest.mark.parametrize("kind", SOURCES)
def test_an_append_takes_both_over(kind):
    files = [saved(RGBA[::step], "png", exif=turned(6)) for step in (1, -1)]
    converted(files[:1], kind, upright=True, background="white")
    for path, options, words in (
        ("a", {"background": "red"}, "--background #ffffff, and the new .* --background #ff0000"),
        ("b", {"upright": False}, "made with --upright, so an append cannot have upright=False"),
    ):
        with pytest.raises(OptionError, match=words):
            rk.convert(source(files[1:], kind, path, **options), "out", append=True)
    rk.convert(source(files[1:], kind, "c"), "out", append=True)
    split = rk.convert(source(files[:1], kind, "d", background=255), "out", append=True)["train"]
    shown = [composited(transposed(file), "white").convert("RGB") for file in files]
    assert_images(split, [*shown, shown[0]])


def test_pairs_count_their_turns_and_name_no_option_that_they_lack(cli):
    for folder, pixels in ("cover", RGB), ("stego", RGB ^ 1):
        Path(folder).mkdir()
        Path(folder, "1.png").write_bytes(saved(pixels, "png", exif=turned(6)))
    said = "".join(cli("convert", "stego", "--cover=cover", "--stego=stego", "-o", "out")[1:])
    assert "2 images: the EXIF orientation is not applied." in said
    assert "--upright" not in said
