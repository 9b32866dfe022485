"""Boxes and masks follow their image through every step, in every engine."""

import pickle
from importlib import import_module

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recordkit as rk
import recordkit.transforms as T

SCHEMA = {
    "image": rk.Field("uint8", (None, None, 3), encoding="image"),
    "mask": rk.Field("uint8", (None, None, 1), role="mask"),
    "boxes": rk.Field("float32", (None, 4), role="boxes"),
    "labels": rk.Field("int64", (None,), follows="boxes"),
    "crowd": rk.Field("bool", (None,), follows="boxes"),
}


def painted(random, count):
    """Return a record with a rectangle in some of its quarters. The mask has their labels."""
    height, width = 2 * random.integers(16, 40, 2)
    mask, boxes = np.zeros((height, width, 1), "u1"), []
    for quarter in range(count):
        down, across = (np.sort(random.choice(n // 2 + 1, 2, False)) for n in (height, width))
        down, across = down + quarter // 2 * height // 2, across + quarter % 2 * width // 2
        mask[slice(*down), slice(*across)] = quarter + 1
        boxes.append([across[0], down[0], across[1], down[1]])
    labels = np.arange(count) + 1
    pictures = {"image": np.repeat(mask * 60, 3, 2), "mask": mask}
    return pictures | {"boxes": np.reshape(boxes, (-1, 4)), "labels": labels, "crowd": labels == 2}


ROWS = [painted(np.random.default_rng(n), n % 5) for n in range(20)]


def stored(folder, rows=ROWS, schema=SCHEMA):
    source = rk.sources.Records(rows, schema=schema)
    return rk.convert(source, folder, split="train=1", shuffle=False)["train"]


@pytest.fixture(scope="module")
def rectangles(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("rectangles"))


def as_lists(record, rng):
    return record | {name: record[name].tolist() for name in ("boxes", "labels")}


SIZES = st.tuples(st.integers(12, 70), st.integers(12, 70))
EXACT = st.one_of(
    st.builds(T.RandomCrop, SIZES, st.integers(0, 5), mask_fill=st.just(255)),
    st.builds(T.CenterCrop, SIZES, mask_fill=st.just(255)),
    st.sampled_from([T.RandomFlip(), T.Dihedral(), T.RandomFlip(fields="image"), as_lists]),
)
RESIZING = st.one_of(
    st.builds(T.RandomResizedCrop, SIZES),
    st.builds(T.Letterbox, SIZES, mask_fill=st.just(255)),
    st.builds(T.Resize, SIZES | st.integers(12, 70)),
)


def check_bounds(batch, slack):
    mask, boxes = (
        batch["mask"][0, ..., 0],
        dict(zip(batch["labels"][0], batch["boxes"][0], strict=True)),
    )
    assert {*np.unique(mask)} <= {0, 1, 2, 3, 4, 255}
    assert batch["crowd"][0].tolist() == [label == 2 for label in boxes]
    for label in range(1, 5):
        down, across = np.nonzero(mask == label)
        if label in boxes and len(down):
            right = across.min(), down.min(), across.max() + 1, down.max() + 1
            assert np.abs(boxes[label] - right).max() <= slack
        elif label in boxes or len(down):  # Only a sliver can be in one and not in the other.
            sides = (
                boxes[label][2:] - boxes[label][:2]
                if label in boxes
                else [np.ptp(down), np.ptp(across)]
            )
            assert slack and min(sides) <= 2 * slack


@settings(max_examples=40)
@given(st.lists(EXACT, min_size=1, max_size=4), st.integers(0, 99))
def test_after_exact_steps_each_box_is_its_rectangle(rectangles, steps, seed):
    for batch in rk.Loader(rectangles[seed % 4 :: 4], 1, transform=steps, seed=seed):
        check_bounds(batch, 0)
        assert np.array_equal(batch["image"][..., :1], batch["mask"] % 255 * 60)


@settings(max_examples=40)
@given(st.lists(EXACT, max_size=2), RESIZING, st.lists(EXACT, max_size=2), st.integers(0, 99))
def test_after_resizing_each_box_bounds_its_rectangle_to_a_pixel(rectangles, a, step, b, seed):
    for batch in rk.Loader(rectangles[seed % 4 :: 4], 1, transform=[*a, step, *b], seed=seed):
        check_bounds(batch, 0.501)
        assert np.abs(batch["image"][..., :1] / 60 - batch["mask"] % 255).mean() < 0.3


def test_blocks_give_what_single_records_and_functions_give(rectangles):
    steps = [T.RandomResizedCrop(24), T.Dihedral(), T.ColorJitter(0.5), T.Normalize(0.5, 0.2)]
    (whole,) = rk.Loader(rectangles, 20, transform=steps)
    assert whole["mask"].dtype == np.uint8
    assert 0 < len(whole["boxes"].values) < sum(len(row["boxes"]) for row in ROWS)
    for size, own in (1, steps), (4, [as_lists, *steps]):
        batches = list(rk.Loader(rectangles, size, transform=own))
        for name in SCHEMA:
            for found, right in zip(
                (v for b in batches for v in b[name]), whole[name], strict=True
            ):
                assert np.array_equal(found, right)
    (alone,) = rk.Loader(rectangles, 20, transform=steps, fields=["image", "labels"])
    assert [*alone] == ["image", "labels"]
    assert np.array_equal(alone["labels"].values, whole["labels"].values)


def test_letterbox_keeps_the_proportions_and_pads_evenly(tmp_path):
    row = ROWS[0] | {"image": np.full((10, 20, 3), 9, "u1"), "mask": np.ones((10, 20, 1), "u1")}
    row |= {"boxes": [[-3, 0, 20, 12], [4, 4, 4.2, 8]], "labels": [1, 2], "crowd": [True, False]}
    step = T.Letterbox(40, fill=114, mask_fill=255)
    (batch,) = rk.Loader(
        stored(tmp_path, [row]),
        1,
        transform=step,
        pad=dict.fromkeys([*SCHEMA][2:], 2),
        pad_value=-1,
    )
    assert batch["image"][0, :, 0, 0].tolist() == [114] * 10 + [9] * 20 + [114] * 10
    assert batch["mask"][0, :, 0, 0].tolist() == [255] * 10 + [1] * 20 + [255] * 10
    assert batch["boxes"].tolist() == [[[0, 10, 40, 30], [-1] * 4]]
    assert (batch["labels"].tolist(), batch["crowd"].tolist()) == ([[1, -1]], [[True, False]])


def test_an_array_with_a_wide_mask_is_moved_and_padded(tmp_path):
    schema = SCHEMA | {
        "image": rk.Field("float32", (16, 16)),
        "mask": rk.Field("int16", (16, 16), role="mask"),
    }
    row = ROWS[1] | {
        "image": np.ones((16, 16)),
        "mask": np.full((16, 16), 300),
        "boxes": [[0, 0, 8, 8]],
    }
    split = stored(tmp_path, [row], schema)
    (batch,) = rk.Loader(split, 1, transform=T.CenterCrop(18, mask_fill=-1))
    assert np.array_equal(batch["mask"][0], np.pad(row["mask"], 1, constant_values=-1))
    assert np.array_equal(batch["image"][0], np.pad(row["image"], 1))
    assert batch["boxes"].values.tolist() == [[1, 1, 9, 9]]
    with pytest.raises(rk.InputError, match="int16 cannot be padded with 40000"):
        rk.Loader(split, 1, transform=T.CenterCrop(18, mask_fill=40_000))


@pytest.mark.parametrize(
    "engine", [None, *(pytest.param(e, marks=pytest.mark.slow) for e in ("indexed", "graph"))]
)
def test_image_size_takes_boxes_and_masks_along(rectangles, engine):
    load = import_module("recordkit.tensorflow").load if engine else rk.Loader
    options = {"image_size": (9, 13), "pad": True} | ({"engine": engine} if engine else {})
    (batch,), (plain,) = (
        load(rectangles, 20, **options),
        rk.Loader(rectangles, 20, image_size=(9, 13), pad=True),
    )
    assert all(np.array_equal(batch[name], plain[name]) for name in plain)
    for row, count in enumerate(plain["boxes_length"]):
        lists = {name: [plain[name][row, :count]] for name in [*SCHEMA][2:]}
        check_bounds({"mask": plain["mask"][row : row + 1]} | lists, 0.501)
    (alone,) = load(rectangles, 20, fields=["image", "labels"], **options)
    assert {*alone} == {"image", "labels", "labels_length"}
    assert np.array_equal(alone["labels"], plain["labels"])


def test_roles_are_stored_where_earlier_releases_pass_over_them(rectangles, tmp_path):
    assert dict(rectangles.schema) == dict(pickle.loads(pickle.dumps(rectangles)).schema) == SCHEMA
    plain = {n: rk.Field(f.dtype, f.shape, encoding=f.encoding) for n, f in SCHEMA.items()}
    with pytest.raises(rk.InputError, match=r"'mask' is .*mask\) in"):
        rk.concat([rectangles, stored(tmp_path, schema=plain)])


def test_fields_that_only_look_like_masks_and_boxes_get_a_warning(tmp_path, caplog):
    split = stored(
        tmp_path,
        schema={n: rk.Field(f.dtype, f.shape, encoding=f.encoding) for n, f in SCHEMA.items()},
    )
    for options, warned in [
        ({"transform": T.RandomCrop(8)}, ["leaves 'boxes' behind"]),
        ({"transform": T.RandomResizedCrop(8, masks="mask"), "fields": ["image", "mask"]}, []),
        ({"transform": T.Normalize(0.5, 0.5)}, ["Normalize changes the values of 'mask'"]),
        ({"transform": T.RandomFlip(fields="image")}, ["'boxes' behind", "'mask' behind"]),
        ({"image_size": 8}, ["'boxes' behind", "image_size changes the values of 'mask'"]),
    ]:
        caplog.clear()
        rk.Loader(split, 1, **options)
        assert all(text in found for text, found in zip(warned, caplog.messages, strict=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask": np.zeros((5, 5, 1), "u1")}, "record 1 of 'train', the mask 'mask' is 5x5"),
        ({"labels": [1, 2, 3, 4, 5]}, "'labels' has 5 values, and 'boxes' 1 boxes"),
        ({"boxes": [1, 2, 3, 4]}, r"gave 'boxes' the shape \(4,\)"),
    ],
)
def test_what_a_function_leaves_unfit_is_refused_by_name(rectangles, change, message):
    steps = [lambda record, rng: record | (change if len(record["boxes"]) else {}), T.RandomFlip()]
    with pytest.raises(rk.RecordkitError, match=message):
        list(rk.Loader(rectangles, 1, transform=steps))
    if "labels" in change:  # Also where no step comes after it.
        with pytest.raises(rk.RecordkitError, match=message):
            list(rk.Loader(rectangles, 1, transform=steps[0]))


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "uint8", "shape": (None, None, 3), "role": "mask"},
        {"dtype": "float32", "shape": (4, 4), "role": "mask"},
        {"dtype": "int64", "shape": (None, 4), "role": "boxes"},
        {"dtype": "float32", "shape": (None, 4), "role": "box"},
        {"dtype": "int64", "follows": "boxes"},
    ],
)
def test_a_field_that_cannot_have_a_role_is_refused(options):
    with pytest.raises(rk.InputError):
        rk.Field(**options)
