"""`image_size` is the first step of a transform, and what is aligned with an image follows it."""

import numpy as np
import pytest
from PIL import Image

import recordkit as rk
import recordkit.transforms as T
from recordkit.kinds.image_kinds import Pixels
from tests.pictures import photo

SIZE = 21, 30
IMAGE = np.asarray(photo(48, 64))
CLASSES = np.kron(np.random.default_rng(0).integers(0, 3, (12, 16)), np.full((4, 4), 20))
MASKS = {
    "file": rk.Field("uint8", (None, None, 1), encoding="image"),
    "pixels": rk.Field("uint8", (48, 64), encoding="pixels"),
    "array": rk.Field("uint8", (48, 64)),
    "channels": rk.Field("int64", (48, 64, 1)),
    "floats": rk.Field("float32", (48, 64)),
    "bools": rk.Field("bool", (48, 64)),
    "gaps": rk.Field("int32", (48, 64), optional=True),
}


def by_pillow(array, way=Image.Resampling.BILINEAR):
    return np.asarray(Image.fromarray(array.astype("u1")).resize(SIZE[::-1], way))


def nearest(array):
    """The old pixel under the centre of each new one, in whole numbers."""
    rows, columns = (
        (2 * np.arange(n) + 1) * old // (2 * n) for n, old in zip(SIZE, array.shape, strict=True)
    )
    return array[np.ix_(rows, columns)]


def unchanged(record, rng):
    return record


def split_of(folder, schema, rows):
    source = rk.sources.Records(rows, schema=schema)
    return rk.convert(source, folder, split="train=1", shuffle=False)["train"]


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    schema = {"image": rk.Field("uint8", (48, 64, 3), encoding="image"), **MASKS}
    row = {"image": IMAGE} | {
        name: CLASSES.astype(field.dtype).reshape(48, 64, *field.shape[2:])
        for name, field in MASKS.items()
    }
    return split_of(tmp_path_factory.mktemp("masks"), schema, [row, row | {"gaps": None}, row])


def batch_of(split, *steps, **options):
    (batch,) = rk.Loader(split, 3, transform=steps, **{"image_size": SIZE} | options)
    return batch


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("place", [None, 0, 1])
def test_a_mask_takes_the_nearest_neighbour(split, name, place):
    steps = [T.CenterCrop(SIZE, masks=name)]
    if place is not None:
        steps.insert(place, unchanged)
    batch = batch_of(split, *steps, fields=["image", name])
    assert np.array_equal(batch["image"][0], by_pillow(IMAGE))
    assert batch[name].dtype == MASKS[name].dtype
    assert np.array_equal(batch[name][0].reshape(SIZE), nearest(CLASSES.astype(batch[name].dtype)))
    assert batch[name][1].any() == (name != "gaps")


@pytest.mark.parametrize("name", ["file", "array"])
def test_later_steps_draw_as_they_do_for_a_dataset_of_that_size(split, name, tmp_path):
    schema = {
        "image": rk.Field("uint8", (*SIZE, 3), encoding="pixels"),
        name: rk.Field("uint8", SIZE),
    }
    small = split_of(tmp_path, schema, [{"image": by_pillow(IMAGE), name: nearest(CLASSES)}] * 3)
    steps = T.RandomCrop(16, 2), T.Dihedral(), T.Normalize(0.5, 0.2, masks=name)
    ours = batch_of(split, *steps, fields=["image", name], seed=4)
    theirs = batch_of(small, *steps, seed=4, image_size=None)
    assert np.array_equal(ours["image"], theirs["image"])
    assert np.array_equal(ours[name].squeeze(), theirs[name])


def test_an_array_that_is_cropped_beside_an_image_is_resized_with_it(split):
    steps = (
        T.CenterCrop(SIZE, fields=["image", "array"]),
        T.Normalize(0, 1, fields="array", masks="bools"),
    )
    batch = batch_of(split, *steps)
    assert np.allclose(batch["array"][0], by_pillow(CLASSES) / 255)
    assert np.array_equal(batch["bools"][0], nearest(CLASSES > 0))


def test_arrays_that_follow_no_image_keep_their_size(split):
    batch = batch_of(split, T.CenterCrop((40, 64), fields="array", masks="floats"))
    assert np.array_equal(batch["array"][0], CLASSES[4:44])
    assert np.array_equal(batch["floats"][0], CLASSES[4:44])
    assert np.array_equal(batch["bools"][0], CLASSES > 0)
    assert np.array_equal(batch["pixels"][0], by_pillow(CLASSES))


def test_bits_that_a_function_unpacks_follow_their_image(tmp_path):
    schema = {
        "image": rk.Field("uint8", IMAGE.shape, encoding="pixels"),
        "mask": rk.Field("bits", (48, 64)),
    }
    split = split_of(tmp_path, schema, [{"image": IMAGE, "mask": CLASSES > 0}] * 3)
    batch = batch_of(split, unchanged, T.CenterCrop(SIZE, masks="mask"))
    assert np.array_equal(batch["mask"][0], nearest(CLASSES > 0))


def test_bools_that_are_cropped_beside_an_image_stay_bools(split):
    batch = batch_of(split, T.CenterCrop(SIZE, fields=["image", "bools"]))
    assert np.array_equal(batch["bools"][0], nearest(CLASSES > 0))


def test_a_kind_that_does_not_blend_is_a_mask_with_no_option(split, monkeypatch):
    monkeypatch.setattr(Pixels, "blends", False)
    for steps in [], [T.Normalize(0.5, 0.2)]:
        batch = batch_of(split, *steps, fields=["file"])
        assert np.array_equal(batch["file"][0, ..., 0], nearest(CLASSES))


def test_tensorflow_gets_the_same_masks(split):
    import recordkit.tensorflow as rktf

    step = T.RandomCrop(16, masks=list(MASKS))
    (found,) = rktf.load(split, 3, image_size=SIZE, transform=step)
    for name, column in batch_of(split, step).items():
        assert np.array_equal(found[name], column)
