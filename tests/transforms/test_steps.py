"""Each step beside Pillow and NumPy."""

import colorsys
import cProfile
import io
import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

import recordkit as rk
import recordkit.transforms as T
from recordkit import native
from recordkit.transforms.transformer import Transformer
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


@pytest.fixture(params=["fastest", "from wheels", "with no kernels"])
def libraries(request, monkeypatch):
    if request.param != "fastest":
        monkeypatch.setattr(native, "JPEG_DECODER", None)
    if request.param == "with no kernels":
        monkeypatch.setattr(native, "render", None)
        monkeypatch.setattr(native, "jpeg_shapes", None)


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
    T.ColorJitter(0.4, 0.4, 0.4, 0.1),
    T.RandomErasing(0.8),
    T.Resize(11),
    T.RandomResizedCrop((8, 12)),
]


@pytest.mark.slow
@given(steps=st.lists(st.sampled_from(STEPS), min_size=1, max_size=5), seed=st.integers(0, 99))
def test_fused_steps_give_what_one_at_a_time_does(photos, steps, seed):
    assume(STEPS[5] not in steps or STEPS[7] not in steps[steps.index(STEPS[5]) :])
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
    ours = step._boxes(np.tile(size, (8000, 1)), random.random((8000, step.draws)))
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


@pytest.mark.parametrize("way", ["bilinear", "bicubic"])
def test_resizing_to_a_size_gives_pillows_pixels(tmp_path, libraries, way):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 37, 45, 3), "u1")
    split = of_pixels(tmp_path, image=pixels)
    for size in (20, 50), (37, 9), (80, 45):
        found = each(split, T.Resize(size, interpolation=way))
        images = map(Image.fromarray, pixels)
        for step in (size[1], 37), size[::-1]:  # Left to itself, Pillow may go down first.
            images = [image.resize(step, Image.Resampling[way.upper()]) for image in images]
        assert np.array_equal(found, [*map(np.asarray, images)])


@pytest.mark.parametrize("factor", [0.3, 1.6])
def test_colour_adjustments_give_pillows_pixels(tmp_path, libraries, factor):
    split = of_pixels(tmp_path, image=np.asarray(image := photo(40, 50))[None])
    for name, enhance in {
        "brightness": "Brightness",
        "contrast": "Contrast",
        "saturation": "Color",
    }.items():
        (found,) = each(split, T.ColorJitter(**{name: (factor, factor)}))
        assert np.array_equal(found, getattr(ImageEnhance, enhance)(image).enhance(factor))
    (found,) = each(split, T.ColorJitter(hue=[turn := (factor - 1) / 2] * 2))
    colours = (colorsys.rgb_to_hsv(*pixel) for pixel in np.asarray(image, float).reshape(-1, 3))
    turned = [colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in colours]
    assert np.abs(found.reshape(-1, 3) - turned).max() < 0.51


def test_erasing_blanks_one_box_of_the_drawn_size_and_spares_masks(tmp_path):
    ones = np.full((600, 20, 30, 1), 255, "u1")
    split, shift = of_pixels(tmp_path, image=ones, mask=ones[..., 0]), T.Normalize(0.5, 0.5)
    erase = T.RandomErasing(0.7, (0.1, 0.2), (2, 3), masks="mask")
    for steps, blank in ([shift, erase], 0), ([erase, shift], -1):
        (batch,) = rk.Loader(split, 600, transform=steps)
        assert {*batch["image"].flat} == {blank, 1} and (batch["mask"] == 255).all()
        gone = batch["image"][..., 0] == blank
        gone = gone[gone.any((1, 2))]
        height, width = gone.any(2).sum(1), gone.any(1).sum(1)
        assert 380 < len(gone) < 460 and np.array_equal(gone.sum((1, 2)), height * width)
        assert (abs(height * width - 90) < 42).all() and (abs(height / width - 2.5) < 0.8).all()


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        (lambda: T.ColorJitter(-0.1), "brightness must be"),
        (lambda: T.ColorJitter(hue=0.6), "hue must be"),
        (lambda: T.RandomErasing(2), "p must be"),
        (lambda: T.Resize(8, interpolation="cubic"), "'bilinear', 'bicubic'"),
        (lambda: T.Resize((1, 2, 3)), "HEIGHTxWIDTH"),
        (lambda: [T.CenterCrop(8), T.Normalize(0, 1), T.ColorJitter(1)], "before Normalize"),
    ],
)
def test_a_step_that_cannot_be_meant_is_refused(photos, step, complaint):
    with pytest.raises(rk.InputError, match=complaint):
        rk.Loader(photos[0], 2, transform=step())


def test_a_step_acts_on_the_only_array_of_pixels(tmp_path):
    arrays = {"x": grid(4, 9, 9), "pose": np.ones((4, 3, 4), "f4"), "y": np.arange(4)}
    split = rk.convert(arrays, tmp_path, split="train=1")["train"]
    (batch,) = rk.Loader(split, 4, transform=T.CenterCrop(5))
    assert np.array_equal(batch["x"], arrays["x"][:, 2:7, 2:7]) and batch["pose"].shape == (4, 3, 4)


def test_built_in_steps_run_no_python_for_a_single_record(tmp_path):
    if not (native.render and native.JPEG_DECODER):
        pytest.skip("the extensions were not built")
    photo(20, 20).save(file := io.BytesIO(), "JPEG")
    schema, calls = rk.Schema({"image": rk.Field("uint8", (None, None, 3), encoding="image")}), []
    transformer = Transformer([STEPS[n] for n in (-1, 3, 7, 5, 8, 6)], schema, schema, True, True)
    for count in 400, 200, 400:
        batch, profile = {"image": np.array([file.getvalue()] * count, object)}, cProfile.Profile()
        profile.runcall(transformer.apply, batch, (0, 0), np.arange(count), 0, str)
        calls.append(sum(entry.callcount for entry in profile.getstats()))
    assert calls[2] - calls[1] < 50


@pytest.mark.parametrize(
    ("change", "steps", "complaint"),
    [
        (lambda x: x.astype("i8"), T.Normalize(0, 1), "it is int64"),
        (lambda x: x.astype("f4"), T.ColorJitter(0.4), "floats from 0 to 1"),
        (lambda x: x.transpose(0, 3, 1, 2), T.RandomFlip(), r"transpose\(0, 2, 3, 1\)"),
        (np.copy, [lambda r, _: {"x": r["x"].transpose(2, 0, 1)}, T.RandomFlip()], "channels last"),
    ],
)
def test_arrays_that_steps_would_ruin_are_refused(tmp_path, change, steps, complaint):
    split = rk.convert({"x": change(np.full((2, 9, 9, 3), 200, "u1"))}, tmp_path)["train"]
    with pytest.raises(rk.RecordkitError, match=complaint):
        list(rk.Loader(split, 2, transform=steps))
