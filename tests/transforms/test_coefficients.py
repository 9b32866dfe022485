"""`decode="dct"` and `"ycbcr"`, beside jpeglib's own reader on libjpeg 6b, and Pillow."""

import jpeglib
import numpy as np
import pytest
from PIL import Image

import recordkit as rk
import recordkit.transforms as T
from recordkit import native
from tests.pictures import photo

KINDS = {
    "plain": {"subsampling": 0},
    "4:2:2": {"subsampling": 1},
    "4:2:0": {"subsampling": 2},
    "progressive": {"subsampling": 2, "progressive": True},
    "grey": {},
}
COSINES = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
COSINES[0] /= np.sqrt(2)


@pytest.fixture(params=["system", "jpeglib"])
def either_library(request, monkeypatch):
    if request.param == "jpeglib":
        monkeypatch.setattr(native, "read_coefficients", None)
        monkeypatch.setattr(native, "place_blocks", native.reference.place_blocks)


def jpegs(folder, size, kinds=KINDS):
    (folder / "in").mkdir()
    for number, kind in enumerate(kinds):
        picture = photo(*size, number).convert("L" if kind == "grey" else "RGB")
        picture.save(folder / f"in/{number}.jpg", quality=60 + 5 * number, **KINDS[kind])
    return converted(folder / "in", folder / "out")


def converted(folder, out):
    return rk.convert(rk.sources.Images(folder), out, split="train=1", shuffle=False)["train"]


def one_batch(split, decode, transform=None, **options):
    return next(iter(rk.Loader(split, len(split), decode=decode, transform=transform, **options)))


def by_jpeglib(path):
    """Return the coefficients and the tables of each component, as the manual lays them out."""
    image = jpeglib.read_dct(str(path))
    parts = [image.Y, image.Cb, image.Cr][: image.num_components]
    for part, factors, number in zip(parts, image.samp_factor, image.quant_tbl_no, strict=False):
        down, across = image.samp_factor[0] // factors
        part = part.repeat(down, 0).repeat(across, 1)[: len(image.Y), : image.Y.shape[1]]
        yield part.swapaxes(1, 2).reshape(8 * len(part), -1), image.qt[number]


def check_file(path, coefficients, tables, unrounded):
    expected = list(by_jpeglib(path))
    for channel, (plane, table) in enumerate(expected):
        assert np.array_equal(coefficients[..., channel], plane)
        assert np.array_equal(tables[..., channel], table)
    assert (
        not coefficients[..., len(expected) :].any()
        and (unrounded[..., len(expected) :] == 128).all()
    )
    with Image.open(path) as image:
        image.draft("L", image.size)  # libjpeg then gives its luma as it is.
        assert np.abs(unrounded[..., 0].clip(0, 255) - np.asarray(image)).max() < 1.6


def luma(coefficients, tables):
    down, across = (side // 8 for side in coefficients.shape[:2])
    blocks = coefficients[..., 0].reshape(down, 8, across, 8).swapaxes(1, 2) * tables[..., 0]
    return (COSINES.T @ blocks @ COSINES + 128).swapaxes(1, 2).reshape(8 * down, 8 * across)


@pytest.mark.parametrize("size", [(32, 48), (37, 21), (1, 1)])
def test_every_kind_of_file_equals_what_jpeglib_reads(tmp_path, either_library, size):
    dct, ycbcr = (one_batch(jpegs(new, size), decode) for new, decode in _folders(tmp_path))
    assert (dct["image"].dtype, ycbcr["image"].dtype, ycbcr["image"].shape[1:3]) == (
        "i2",
        "f4",
        size,
    )
    for row, name in enumerate(dct["name"]):
        check_file(
            tmp_path / "dct/in" / name,
            dct["image"][row],
            dct["image_tables"][row],
            ycbcr["image"][row],
        )
        exact = luma(dct["image"][row], dct["image_tables"][row])[: size[0], : size[1]]
        assert np.allclose(ycbcr["image"][row, ..., 0], exact, atol=1e-3)
    for row in range(4):  # Chroma too, though Pillow smooths what is subsampled.
        with Image.open(tmp_path / f"dct/in/{row}.jpg") as image:
            image.draft("YCbCr", image.size)
            assert np.abs(ycbcr["image"][row] - np.asarray(image)).mean() < (7 if row else 0.4)


def _folders(folder):
    for decode in "dct", "ycbcr":
        (folder / decode).mkdir()
        yield folder / decode, decode


@pytest.mark.slow
def test_all_the_real_files(real_data, tmp_path):
    split = converted(folder := real_data / "stego/alaska2", tmp_path)
    count = 0
    for dct, ycbcr in zip(*(rk.Loader(split, 1, decode=d) for d in ("dct", "ycbcr")), strict=True):
        check_file(
            folder / dct["name"][0], dct["image"][0], dct["image_tables"][0], ycbcr["image"][0]
        )
        count += 1
    assert count == 240


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomFlip()],
        [T.Dihedral()],
        [T.CenterCrop(32), T.Dihedral(), T.RandomFlip()],
        [T.Dihedral(), T.CenterCrop(32), T.ChannelsFirst()],
    ],
)
def test_steps_on_coefficients_decode_to_the_steps_on_pixels(tmp_path, either_library, steps):
    split = jpegs(tmp_path, (64, 64))
    for seed in range(4):
        dct, ycbcr = (one_batch(split, decode, steps, seed=seed) for decode in ("dct", "ycbcr"))
        columns = [dct["image"], dct["image_tables"], ycbcr["image"]]
        if isinstance(steps[-1], T.ChannelsFirst):
            columns = [column.transpose(0, 2, 3, 1) for column in columns]
        for row, (coefficients, tables, pixels) in enumerate(zip(*columns, strict=True)):
            assert np.allclose(luma(coefficients, tables), pixels[..., 0], atol=1e-3)
            if row == 2:  # Of 4:2:0, every second block is the file's.
                own = coefficients.reshape(-1, 2, 8, len(pixels) // 16, 2, 8, 3)[:, 0, :, :, 0]
                chroma = luma(own.reshape(len(pixels) // 2, -1, 3)[..., 1:], tables[..., 1:])
                assert np.allclose(chroma, pixels[::2, ::2, 1], atol=1e-3)


def test_a_random_crop_keeps_to_the_grid(tmp_path):
    split = jpegs(tmp_path, (53, 53), ["plain", "4:2:0"])
    whole, found = one_batch(split, "dct")["image"], [set(), set()]
    for batch in rk.Loader(split, 2, decode="dct", transform=T.RandomCrop(16), epochs=60):
        for row, crop in enumerate(batch["image"]):
            places = ((y, x) for y in range(41) for x in range(41))
            found[row] |= {
                *next(
                    p for p in places if np.array_equal(whole[row, p[0] :, p[1] :][:16, :16], crop)
                )
            }
    assert found == [{0, 8, 16, 24, 32}, {0, 16, 32}]


def test_what_cannot_be_exact_is_refused(tmp_path):
    split = jpegs(tmp_path, (20, 24), ["4:2:0"])
    steps = (
        T.Resize(8),
        T.RandomResizedCrop(8),
        T.Normalize(0, 1),
        T.CenterCrop(12),
        T.CenterCrop(32),
    )
    for step in *steps, T.RandomCrop(8, padding=8), T.Dihedral(), [lambda r, _: r, T.RandomFlip()]:
        with pytest.raises(rk.InputError, match=r"does not fit 'image'|before any function"):
            rk.Loader(split, 1, decode="dct", transform=step)
    with pytest.raises(rk.InputError, match="no whole number of its 16x16 blocks"):
        list(rk.Loader(split, 1, decode="dct", transform=T.RandomFlip(), epochs=9))


@pytest.mark.parametrize("store", ["pixels", "encoded"])
def test_a_field_that_is_not_jpeg_is_refused_by_name(tmp_path, store):
    photo(8, 8).save(tmp_path / "a.png")
    split = rk.convert(rk.sources.Images(tmp_path, store=store), tmp_path / "out")["train"]
    for decode in "dct", "ycbcr":
        with pytest.raises(rk.InputError, match=r"JPEG files, and 'image' .*(pixels|PNG)"):
            rk.Loader(split, 1, decode=decode)


def test_unrounded_values_normalize_as_pixels_do(tmp_path):
    split = jpegs(tmp_path, (16, 16), ["plain"])
    expected = (one_batch(split, "ycbcr")["image"] / 255 - 0.5) / 0.25
    for before in [], [lambda record, _: record]:
        found = one_batch(split, "ycbcr", [*before, T.Normalize(0.5, 0.25)])["image"]
        assert np.allclose(found, expected, atol=1e-5)
