"""Each step beside Pillow and NumPy."""

import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import recordkit as rk
import recordkit.transforms as T
from recordkit import native
from recordkit.images import resample
from recordkit.images.jpeg_window import Box, Jpeg
from tests.pictures import of_pixels, photo

BILINEAR = Image.Resampling.BILINEAR


def each(split, *steps, name="image", **options):
    return [batch[name][0] for batch in rk.Loader(split, 1, transform=steps, **options)]


def by_pillow(image, side, crop):
    """Resize and crop, rounding as torchvision does."""
    short, long = sorted(image.size)
    size = side, int(side * long / short)
    image = image.resize(size if image.width <= image.height else size[::-1], BILINEAR)
    left, top = (round((has - crop) / 2) for has in image.size)
    return np.asarray(image.crop((left, top, left + crop, top + crop)), float)


def grid(count, height, width, dtype="u1"):
    return np.broadcast_to(np.dstack(np.indices((height, width), dtype)), (count, height, width, 2))


@pytest.fixture(params=["fastest", "from wheels", "with no SIMD resizer"])
def libraries(request, monkeypatch):
    if request.param != "fastest":
        monkeypatch.setattr(native, "decode_window", None)
    if request.param == "with no SIMD resizer":
        monkeypatch.setattr(resample, "simd", None)


@pytest.mark.parametrize(("side", "crop", "most"), [(64, 56, 2), (256, 224, 1)])
def test_resize_and_crop_are_close_to_pillows(photos, libraries, side, crop, most):
    split, folder = photos
    for record, found in zip(split, each(split, T.Resize(side), T.CenterCrop(crop)), strict=True):
        with Image.open(folder / record["name"]) as image:
            assert np.abs(found - by_pillow(image, side, crop)).mean() < most


@pytest.mark.parametrize("factor", [3, 7, 13])
def test_a_large_photo_that_the_decoder_shrinks_is_close_too(tmp_path, libraries, factor):
    (folder := tmp_path / "raw").mkdir()
    photo(64, 85).resize((85 * factor + 3, 64 * factor + 5)).save(folder / "a.jpg", quality=90)
    split = rk.convert(rk.sources.Images(folder), tmp_path / "out", split="train=1")["train"]
    (found,) = each(split, T.Resize(64), T.CenterCrop(56))
    with Image.open(folder / "a.jpg") as image:
        assert np.abs(found - by_pillow(image, 64, 56)).mean() < 2


@pytest.mark.slow
def test_real_photos_are_close_to_pillows(real_data, tmp_path):
    split = rk.convert(rk.sources.Images(real_data / "photos"), tmp_path, split="train=1")["train"]
    errors = []
    for batch in rk.Loader(split, 50, transform=[T.Resize(256), T.CenterCrop(224)]):
        for name, found in zip(batch["name"], batch["image"], strict=True):
            with Image.open(real_data / "photos" / name) as image:
                errors.append(np.abs(found - by_pillow(image.convert("RGB"), 256, 224)).mean())
    assert np.mean(errors) < 0.5 and max(errors) < 2


@given(
    size=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    shares=st.tuples(*[st.floats(0, 0.999)] * 4),
    form=st.sampled_from([0, 1, 2, "grey"]),
    progressive=st.booleans(),
    shrink=st.sampled_from([1, 1, 2, 4, 8]),
)
def test_a_window_is_that_part_of_the_whole(libraries, size, shares, form, progressive, shrink):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), "u1"))
    options = {"progressive": progressive} | ({} if form == "grey" else {"subsampling": form})
    noise.convert("L" if form == "grey" else "RGB").save(file := io.BytesIO(), "JPEG", **options)
    jpeg, (height, width) = Jpeg.of(file.getvalue()), (-(-n // shrink) for n in size)
    whole = jpeg.window(Box(0, 0, height, width), shrink)
    if whole is None:  # The caller then decodes all of it.
        assert shrink > 1 and min(size) < 16
        return
    assert shrink > 1 or np.array_equal(whole, np.atleast_3d(np.asarray(Image.open(file))))
    top, left = int(shares[0] * height), int(shares[1] * width)
    rows, columns = 1 + int(shares[2] * (height - top)), 1 + int(shares[3] * (width - left))
    found = jpeg.window(Box(top, left, rows, columns), shrink)
    assert np.array_equal(found, whole[top : top + rows, left : left + columns])
    assert np.array_equal(jpeg.window(Box(top, left, rows, columns), shrink, True)[..., :3], found)


def test_crops_flips_and_turns_of_a_jpeg_are_exact(photos, libraries):
    split, folder = photos
    for record, found in zip(split, each(split, T.CenterCrop((31, 20)), T.Dihedral()), strict=True):
        with Image.open(folder / record["name"]) as image:
            top, left = round((image.height - 31) / 2), round((image.width - 20) / 2)
            part = np.asarray(image)[top : top + 31, left : left + 20]
        turns = [np.rot90(p, k) for p in (part, part[::-1]) for k in range(4)]
        assert any(np.array_equal(found, turned) for turned in turns)


def test_every_flip_turn_and_offset_is_drawn(tmp_path):
    split = of_pixels(tmp_path, image=grid(400, 4, 4) + 1)
    image, padded = split[0]["image"], np.pad(split[0]["image"], [(1, 1), (1, 1), (0, 0)])
    expected = {
        T.RandomFlip(): [image, image[:, ::-1]],
        T.Dihedral(): [np.rot90(p, k) for p in (image, image[::-1]) for k in range(4)],
        T.RandomCrop(3, padding=1): [padded[y : y + 3, x : x + 3] for y, x in np.ndindex(4, 4)],
    }
    for step, outcomes in expected.items():
        assert {p.tobytes() for p in each(split, step)} == {p.tobytes() for p in outcomes}


STEPS = [
    *(T.CenterCrop(size) for size in (5, (9, 30))),
    T.RandomCrop((7, 6), 2),
    T.RandomFlip(),
    T.Dihedral(),
    T.Normalize([0.1, 0.5, 0.9], 0.5),
    T.ChannelsFirst(),
    T.Resize(11),
    T.RandomResizedCrop((8, 12)),
]


@pytest.mark.slow
@given(steps=st.lists(st.sampled_from(STEPS), min_size=1, max_size=5), seed=st.integers(0, 99))
def test_fused_steps_give_what_one_at_a_time_does(photos, steps, seed):
    apart = [each for step in steps for each in (lambda record, _: record, step)]
    small = sum(step in STEPS[-2:] for step in steps)  # A filter rounds, and the decoder shrinks.
    fused, plain = (each(photos[0][:2], *chain, seed=seed) for chain in (steps, apart))
    for a, b in zip(fused, plain, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        scale = 255 if a.dtype == np.uint8 else 2 ** steps.count(STEPS[5])
        assert np.abs(a.astype(float) - b).mean() <= 0.03 * scale * small


@pytest.mark.parametrize("size", [(375, 500), (500, 90)])
def test_random_boxes_follow_torchvisions_distribution(size):
    def published(random):
        for _ in range(10):
            area = size[0] * size[1] * random.uniform(0.08, 1)
            ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if rows <= size[0] and columns <= size[1]:
                top, left = (random.integers(n + 1) for n in np.subtract(size, (rows, columns)))
                return top, left, rows, columns
        return (size[0] - (rows := round(size[1] * 4 / 3))) // 2, 0, rows, size[1]

    random, step = np.random.default_rng(0), T.RandomResizedCrop(224)
    ours = np.array([step._box(*size, random.random(step.draws)) for _ in range(8000)])
    theirs = np.array([published(random) for _ in range(8000)])
    measures = ([t, x, h * w, w / h] for t, x, h, w in (ours.T, theirs.T))
    for a, b in zip(*measures, strict=True):  # Kolmogorov and Smirnov's test, at the level 0.001.
        below = [np.sort(sample).searchsorted(np.append(a, b), "right") for sample in (a, b)]
        assert np.abs(below[0] - below[1]).max() / 8000 < 1.95 * math.sqrt(2 / 8000)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_normalize_scales_by_the_type(tmp_path, dtype):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 5, 7, 3)).astype(dtype)
    mean, std, most = [0.1, 0.2, 0.3], [1, 2, 4], {"uint8": 255, "uint16": 65535}.get(dtype, 1)
    found = each(of_pixels(tmp_path, image=pixels), T.Normalize(mean, std), T.ChannelsFirst())
    expected = ((pixels / most - mean) / std).transpose(0, 3, 1, 2)
    assert found[0].dtype == np.float32 and np.allclose(found, expected, atol=1e-6)


def test_a_mask_stays_aligned_and_keeps_its_values(tmp_path):
    mask = np.broadcast_to(np.indices((60, 80), "u1")[1] // 2 * 6, (30, 60, 80))
    split = of_pixels(tmp_path, image=grid(30, 60, 80), mask=mask)
    steps = T.RandomResizedCrop(32, masks="mask"), T.Dihedral(), T.Normalize(0, 1 / 255)
    (batch,) = rk.Loader(split, 30, transform=steps)
    assert batch["mask"].dtype == np.uint8 and not (batch["mask"] % 6).any()
    assert np.abs(batch["mask"] / 3 - batch["image"][..., 1]).max() < 2.5


def test_a_cover_and_its_stego_share_one_draw(tmp_path, caplog):
    cover = np.random.default_rng(0).integers(0, 250, (40, 12, 12, 1), "u1")
    split = of_pixels(tmp_path, cover=cover, stego=cover + 1, stego_2=cover + 2)
    (batch,) = rk.Loader(split, 40, transform=[T.RandomCrop(8), T.Dihedral(), T.OneStego()])
    changes = batch["stego"] - batch["cover"]
    assert set(batch) == {"cover", "stego"} and {*map(np.ptp, changes)} == {0}
    assert set(changes.flat) == {1, 2} and not caplog.text
    next(iter(rk.Loader(split, 4, transform=T.Resize(6))))
    assert "destroys the stego signal" in caplog.text


KINDS = {
    "grey.jpg": ("L", {}),
    "cmyk.jpg": ("CMYK", {}),
    "progressive.jpg": ("RGB", {"progressive": True}),
    "palette.png": ("P", {}),
    "alpha.png": ("RGBA", {}),
    "deep.png": ("I;16", {}),
    "lossy.webp": ("RGB", {}),
}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("mixed", [False, True])
def test_every_kind_of_image_can_be_transformed(tmp_path, libraries, name, mixed):
    (folder := tmp_path / "raw").mkdir()
    for number, size in enumerate([(150, 99), (3, 2)]):
        image = photo(*size).convert("L" if name == "deep.png" else "RGB")
        image.convert(KINDS[name][0]).save(folder / f"{number}{name}", **KINDS[name][1])
    photo(50, 60).save(folder / "colour.jpg") if mixed else None
    split = rk.convert(rk.sources.Images(folder), tmp_path / "out", split="train=1")["train"]
    for record, found in zip(split, each(split, T.Resize(24), T.CenterCrop(20)), strict=True):
        planes = np.moveaxis(record["image"].astype("f4"), 2, 0)
        expected = np.dstack([by_pillow(Image.fromarray(plane), 24, 20) for plane in planes])
        assert found.dtype == record["image"].dtype and np.abs(found - expected).mean() < 3
    for record, found in zip(split, each(split, T.CenterCrop(160)), strict=True):
        top, left = ((160 - n) // 2 for n in record["image"].shape[:2])
        height, width = record["image"].shape[:2]
        assert np.array_equal(found[top : top + height, left : left + width], record["image"])
        assert found.sum() == record["image"].sum()


def test_a_mask_follows_its_own_image_through_every_step(tmp_path):
    a, b = np.random.default_rng(0).integers(0, 9, (2, 40, 8, 8), "u1")
    split = rk.convert({"a": a, "a_mask": a, "b": b, "b_mask": b}, tmp_path)["train"]
    steps = [T.RandomCrop(4, fields=name, masks=f"{name}_mask") for name in "ab"]
    batch = next(iter(rk.Loader(split, 32, transform=[*steps, T.RandomFlip(fields="a")])))
    assert all(np.array_equal(batch[name], batch[f"{name}_mask"]) for name in "ab")
    for bare in T.RandomFlip(), T.RandomFlip(masks="a_mask"):
        for before in steps, [lambda record, rng: record]:
            with pytest.raises(rk.InputError, match="no image to act on"):
                rk.Loader(split, 32, transform=[*before, bare])
    with pytest.raises(rk.InputError, match="on that scale"):
        rk.Loader(split, 32, transform=T.Normalize(120, 58, fields="a"))
