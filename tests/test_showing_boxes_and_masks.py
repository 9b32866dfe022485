"""Boxes and masks in the grid, the report, the commands, the exports and the trainer."""

import io
import json
import re

import numpy as np
import pytest
from PIL import Image

import recordkit as rk
import recordkit.transforms as T
from recordkit.errors import OptionError
from recordkit.images.overlay import class_colour
from recordkit.kinds.previews import previews
from recordkit.train.problem import find_problem

HOSTILE = "<script>\x1b[2J\n猫"
SCHEMA = {
    "mask": rk.Field("uint8", (None, None, 1), role="mask"),
    "image": rk.Field("uint8", (None, None, 3), encoding="image"),
    "boxes": rk.Field("float32", (None, 4), role="boxes"),
    "labels": rk.Field("int64", (None,), classes=["cat", HOSTILE, "unseen"], follows="boxes"),
}


def record(boxes, labels):
    mask = np.zeros((140, 280, 1), "u1")
    mask[40:100, 20:120], mask[120:, 200:] = 7, 255
    image = np.full((140, 280, 3), 100 + len(boxes), "u1")
    return {"mask": mask, "image": image, "boxes": np.reshape(boxes, (-1, 4)), "labels": labels}


ROWS = [
    record([[20, 40, 120, 100]], [1]),
    record([], []),
    record([[0, 0, 31, 32], [0, 0, 32, 32], [0, 0, 96, 96], [5, 5, 6, 6]], [0, 0, 0, 9]),
]


def stored(folder, rows=ROWS, schema=SCHEMA):
    source = rk.sources.Records(rows, schema=schema)
    return rk.convert(source, folder, split="train=1", shuffle=False)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("annotated"))


def bounds(found):
    down, across = np.nonzero(found)
    return [across.min(), down.min(), across.max() + 1, down.max() + 1]


def mirrored(record, rng):
    boxes = record["boxes"][:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [280, 0, 280, 0]
    return record | {"boxes": boxes} | {n: record[n][:, ::-1] for n in ("image", "mask")}


@pytest.mark.parametrize(
    ("steps", "box"),
    [
        (None, [20, 40, 120, 100]),
        ([mirrored], [160, 40, 260, 100]),
        ([T.Letterbox(140), T.Normalize(0.5, 0.2), T.ChannelsFirst()], [20, 110, 120, 170]),
    ],
)
def test_the_grid_draws_boxes_and_masks_where_they_are(data, tmp_path, steps, box):
    grid = np.asarray(data["train"].show(1, transform=steps, file=tmp_path / "grid.png"))
    mask, image = grid[22:302, 6:286], grid[22:302, 292:572]
    left, top, right, bottom = box
    outline = (image == class_colour(1)).all(2)
    assert bounds(outline[top:]) == [left, 0, right, bottom - top]
    assert outline[top - 11 : top].any() and (image[top - 11 : top, left:right] < 60).all(2).any()
    assert (image[top + 5, left + 5] == 101).all()
    assert bounds(np.ptp(mask, axis=2) > 0) == box
    ignored = mask[bottom + 22 : bottom + 38, 5:75] if left > 99 else mask[bottom + 22 :, 205:][:16]
    assert {*ignored.flat} == {0, 255}


def test_odd_records_are_still_drawn():
    schema = rk.Schema(SCHEMA)
    boxes = np.array([[np.nan, 0, np.inf, 9], [90, 90, 10, 10], [-1e30, 3, 1e30, 3]])
    odd = ROWS[0] | {"boxes": boxes, "labels": np.array([-4]), "mask": ROWS[0]["mask"][:50]}
    (_, mask), (_, image) = previews(schema, odd, 280)
    assert mask.shape == (50, 280, 3)  # It is not stretched over an image that it does not fit.
    assert (image[50, 10] == class_colour(0)).all()
    assert [name for name, _ in previews(schema, odd | {"image": None}, 280)] == ["mask"]


def test_the_report_counts_boxes_and_pixels(data, cli, tmp_path):
    status, output, errors = cli("report", data.path, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert status == 0 and "<script" not in page and "\x1b" not in page
    assert "train is missing 1 class of boxes: unseen." in output + errors
    rows = [
        [re.sub("<.*?>", "", cell).strip() for cell in re.findall("<td>(.*?)</td>", row)]
        for row in page.split("<tr>")
    ]
    assert ["cat", "3 (60.0%)", "1", "1", "1"] in rows
    assert ["&lt;script&gt;\\x1b[2J\\n猫", "1 (20.0%)", "0", "1", "0"] in rows
    assert ["9", "1 (20.0%)", "1", "0", "0"] in rows
    assert ["all", "5", "2", "2", "1"] in rows
    for number, count in enumerate(np.bincount(np.ravel([row["mask"] for row in ROWS]))):
        assert not count or [str(number), f"{count:,} ({count / (3 * 140 * 280):.1%})"] in rows


def test_missing_and_empty_annotations_are_shown(cli, tmp_path):
    schema = {
        "image": rk.Field("uint8", (16, 16, 3)),
        "mask": rk.Field("int32", (16, 16), role="mask", optional=True),
        "boxes": rk.Field("float32", (None, 4), role="boxes", optional=True),
        "labels": rk.Field("int64", (None,), follows="boxes", optional=True),
    }
    image = {"image": np.zeros((16, 16, 3), "u1")}
    rows = [image, image | {"boxes": [[1.0, 1, 9, 9]], "mask": np.full((16, 16), 3, "i4")}]
    for name, some in ("both", rows), ("none", rows[:1]):
        data = stored(tmp_path / name, some, schema)
        assert cli("report", data.path, "-o", tmp_path / f"{name}.html")[0] == 0
        assert cli("head", data.path)[0] == 0
        grid = np.asarray(data["train"].show(file=tmp_path / "grid.png"))
        assert (grid == class_colour(0)).all(2).any() == (name == "both")
    page = (tmp_path / "both.html").read_text()
    assert "(no label)" in page and "256 (100.0%)" in page


def test_commands_show_the_roles(data, cli):
    lines = cli("info", data.path)[1].splitlines()
    for line, role in zip(
        lines[1:], ["mask;", "variable", "boxes;", "follows boxes;"], strict=False
    ):
        assert f"  {role}" in line
    schema = json.loads(cli("info", data.path, "--json")[1])["schema"]
    assert [field.get("role") for field in schema.values()] == ["mask", None, "boxes", None]
    assert schema["labels"]["follows"] == "boxes"
    text = cli("head", data.path)[1]
    assert "mask of the classes 0, 7, 255" in text and "1 box: [20, 40, 120, 100]" in text
    assert "[cat, cat, cat, 9], one for each of boxes" in text and "\x1b" not in text
    records = json.loads(cli("head", data.path, "--json")[1])
    assert [each["boxes"] for each in records] == [row["boxes"].tolist() for row in ROWS]


def test_tables_hold_boxes_and_masks_unchanged(data):
    for found, row in zip(data["train"].to_arrow().to_pylist(), ROWS, strict=True):
        assert (found["boxes"], found["labels"]) == (row["boxes"].tolist(), row["labels"])
        assert np.array_equal(Image.open(io.BytesIO(found["mask"]["bytes"])), row["mask"][..., 0])


def test_tfds_is_told_of_an_image_and_a_list(data):
    features = json.loads((data.path / "features.json").read_text())["featuresDict"]["features"]
    assert features["mask"]["image"]["shape"]["dimensions"] == ["-1", "-1", "1"]
    assert features["boxes"]["tensor"]["shape"]["dimensions"] == ["-1", "4"]


def test_the_trainer_takes_no_masks_or_boxes(data, tmp_path):
    for x, y in (None, None), (None, "mask"), (["image"], "boxes"):
        with pytest.raises(OptionError, match="no model for detection or segmentation"):
            find_problem(data, None, x, y)
    schema = SCHEMA | {"label": rk.Field("int64", classes="ab")}
    labelled = stored(tmp_path, [row | {"label": 1} for row in ROWS], schema)
    problem = find_problem(labelled, None, None, None)
    assert problem.x == ("image",) and "no masks" in problem.left_out["mask"]
    with pytest.raises(OptionError, match="'mask' is a mask"):
        find_problem(labelled, None, ["image", "mask"], None)
