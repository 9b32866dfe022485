"""COCO, YOLO and VOC: the real files beside plain readers, and the layouts and flaws people have."""

import json
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import recordkit as rk
from recordkit.sources import Coco, Voc, Yolo
from recordkit.sources.as_source import as_source
from tests.detection_files import coco_json, picture, voc_xml, write, yolo_lines

PETS = ["dog", "cat"]
CAT, DOG = (10, 5, 30, 15, "cat"), (0, 0, 20, 10, "dog")


def read(given):
    """Return each split's boxes by the stem of their image, with no image decoded."""
    source = as_source(given)
    batch, classes = (
        source._values("boxes", np.arange(len(source))),
        source.schema["labels"].classes,
    )
    return {
        split: {
            Path(batch["name"][n]).stem: [
                (*np.round(box.astype(float), 3).tolist(), classes[label])
                for box, label in zip(batch["boxes"][n], batch["labels"][n], strict=True)
            ]
            for n in rows
        }
        for split, rows in (source._traits.splits or {"": range(len(source))}).items()
    }


def told(source):
    traits = source._traits
    lines = *traits.account.notes(), *traits.account.warnings(), *traits.notes, *traits.warnings
    return "\n".join([*lines, *traits.faults])


def assert_boxes(source, right):
    """`right` has, by split and stem, rows of four edges, the class number and any flag."""
    batch = source._values("boxes", np.arange(len(source)))
    lists = [batch[name] for name in source.schema if name not in ("name", "image")]
    splits = source._traits.splits or {"": range(len(source))}
    rows = {(s, Path(batch["name"][n]).stem): n for s, own in splits.items() for n in own}
    assert rows.keys() == right.keys()
    for key, n in rows.items():
        got = np.column_stack([column[n] for column in lists])
        np.testing.assert_allclose(got, np.reshape(right[key], (-1, got.shape[1])), atol=1e-3)


def test_the_real_coco_file_equals_a_plain_reading(real_data):
    file = real_data / "coco/annotations/instances_train2017.json"
    plain = json.loads(file.read_text())
    names = dict(sorted((each["id"], each["name"]) for each in plain["categories"]))
    keys = {each["id"]: ("", each["file_name"][:-4]) for each in plain["images"]}
    right = {key: [] for key in keys.values()}
    for each in plain["annotations"]:
        (x, y, w, h), label = each["bbox"], [*names].index(each["category_id"])
        right[keys[each["image_id"]]].append([x, y, x + w, y + h, label, each["iscrowd"]])
    for images in real_data / "coco", real_data / "coco/train2017", None:
        assert_boxes(source := Coco(file, images=images), right)
    assert [*source.schema["labels"].classes] == [*names.values()]
    assert "Polygons are not read. 470 annotations" in told(source)


def test_the_real_yolo_files_equal_a_plain_reading(real_data):
    right = {}
    for image in real_data.glob("yolo/images/*/*.jpg"):
        file = real_data / "yolo/labels" / image.parent.name / f"{image.stem}.txt"
        rows = np.array(file.read_text().split() if file.exists() else [], float).reshape(-1, 5)
        edges = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2])
        with Image.open(image) as opened:
            edges = edges.clip(0, 1) * np.tile(opened.size, 2)
        right[image.parent.name[:-4], image.stem] = np.column_stack([edges, rows[:, 0]])
    for path in real_data / "yolo", real_data / "yolo/config.yaml":
        assert_boxes(source := Yolo(path), right)
        assert re.search(r"2 files of labels with no image: \S+656.txt, \S+659.txt", told(source))
        assert re.search(r"1 image with no label file.*250.jpg", told(source))
    assert source.schema["labels"].classes[9] == "traffic light"


def test_the_real_voc_files_equal_a_plain_reading(real_data):
    right, classes = {}, ["Platelets", "RBC", "WBC"]
    for split in "train", "val", "test":
        for stem in (real_data / f"voc/ImageSets/Main/{split}.txt").read_text().split():
            rows = [
                [int(each.find("bndbox").findtext(e)) for e in ("xmin", "ymin", "xmax", "ymax")]
                + [classes.index(each.findtext("name")), int(each.findtext("difficult"))]
                for each in ET.parse(real_data / f"voc/Annotations/{stem}.xml").findall("object")
            ]
            right[split, stem] = [row for row in rows if row[2] > row[0] and row[3] > row[1]]
    assert_boxes(source := Voc(real_data / "voc"), right)
    assert "2 boxes with no area" in told(source) and "BloodImage_00338.xml" in told(source)
    assert "trainval.txt" in told(source)


def test_the_real_palette_masks_give_their_indices(real_data, tmp_path):
    split = rk.convert(Voc(real_data / "palette-masks"), tmp_path, split="train=1")["train"]
    assert [*split.schema] == ["name", "image", "mask"] and len(split) == 3
    for record in map(split.__getitem__, range(3)):
        file = real_data / "palette-masks/SegmentationClass" / f"{record['name'][:-4]}.png"
        with Image.open(file) as mask:
            np.testing.assert_array_equal(record["mask"][..., 0], mask)


BY_SPLIT = {"train": {"1": [CAT], "2": []}, "val": {"1": [DOG]}}


@pytest.mark.parametrize(
    ("files", "folders", "given"),
    [
        ("annotations/instances_{}2017.json", "{}2017", "annotations"),
        ("annotations/{}.json", "images/{}", "annotations"),
        ("{}/_annotations.coco.json", "{}", "."),
    ],
)
def test_each_coco_split_finds_its_own_images(tmp_path, files, folders, given):
    for split, boxes in BY_SPLIT.items():
        size = (40, 20) if split == "train" else (50, 30)  # So another split's 1.png is a fault.
        named = {f"{stem}.png": own for stem, own in boxes.items()}
        write(tmp_path / files.format(split), coco_json(named, PETS, size))
        for name in named:
            picture(tmp_path / folders.format(split) / name, size)
    assert read(Coco(tmp_path / given)) == BY_SPLIT
    assert (
        read({s: Coco(tmp_path / files.format(s), images=tmp_path) for s in BY_SPLIT}) == BY_SPLIT
    )
    # An image that its own folder lacks is not taken from another.
    (tmp_path / folders.format("train") / "1.png").unlink()
    source = Coco(tmp_path / given)
    assert read(source)["train"] == {"2": []} and "listed with no image: 1.png" in told(source)


def test_coco_folders_by_split_make_a_recipe_that_sees_a_changed_label(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "a", "b":
        write(tmp_path / f"{name}.json", coco_json({"1.png": [CAT]}, PETS))
        picture(tmp_path / f"photos_{name}_all/1.png")
    words = "convert coco train=a.json val=b.json -o out --if-changed".split()  # noqa: SIM905
    assert "which may be" in cli(*words)[2]
    words += ["--images", "train=photos_a_all", "--images", "val=photos_b_all"]
    assert cli(*words)[0] == 0
    assert f"--images val={tmp_path}/photos_b_all" in cli("info", "out", "--command")[1]
    write(tmp_path / "b.json", coco_json({"1.png": [DOG]}, PETS))
    assert cli(*words)[0] == 0 and rk.open("out")["val"][0]["labels"].tolist() == [0]


def test_flawed_coco_boxes_are_in_the_account(tmp_path, cli):
    flawed = [(5, 5, 5, 9, "cat"), (50, 0, 60, 9, "cat"), (30, -4, 44, 9, "dog"), CAT, CAT, CAT]
    plain = json.loads(coco_json({"dir\\a.png": flawed}, PETS))
    plain["annotations"][3]["category_id"], plain["annotations"][4]["image_id"] = 99, 99
    plain["annotations"][5] |= {"iscrowd": 1, "keypoints": [1, 2, 2], "image_id": "0"}
    plain["categories"][0]["name"] = "猫 🐈"
    file = write(tmp_path / "a.json", json.dumps(plain, ensure_ascii=False).encode("utf-8-sig"))
    picture(tmp_path / "a.png")
    source = Coco(file)
    assert read(source) == {"": {"a": [(30, 0, 40, 9, "dog"), (*CAT[:4], "猫 🐈")]}}
    assert source.take(np.array([0]))["crowd"][0].tolist() == [False, True]
    for reason, number in ("a pixel", 1), ("the image", 2), ("class", 4), ("unknown image", 5):
        assert f"{reason}: {file} (annotation {number})" in told(source)
    assert "Clipped 1 box" in told(source) and "Keypoints are not read" in told(source)
    assert cli("convert", "coco", file, "--dry-run")[0] == 0
    assert cli("convert", "coco", file, "--strict", "-o", tmp_path / "out")[0] == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": [', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('[{"image_id": 1, "bbox": [1, 2, 3, 4]}]', "not a COCO file"),
        (coco_json({"b.png": []}, PETS), "None of the images"),
        (coco_json({"a.png": [], "b.png": []}, PETS).replace('"id": 1', '"id": 0'), "both have"),
        (coco_json({"a.png": [CAT]}, PETS).replace("10, 5, ", ""), "Expected four numbers"),
        (coco_json({"a.png": [CAT]}, PETS, (80, 40)), "80 wide and 40 high, and the file is 40"),
    ],
    ids=range(7),
)
def test_a_bad_coco_file_is_refused_by_name(tmp_path, text, message):
    picture(tmp_path / "a.png")
    with pytest.raises(rk.InputError, match=message) as error:
        Coco(write(tmp_path / "a.json", text))
    assert "a.json" in str(error.value)


def yolo_files(root, images="images/{}", labels="labels/{}"):
    for split, boxes in BY_SPLIT.items():
        for stem, own in boxes.items():
            picture(root / images.format(split) / f"{stem}.png")
            if own:
                write(root / labels.format(split) / f"{stem}.txt", yolo_lines(own, PETS))


NAMES = "\nnames: [dog, cat]\n"
LISTS = {"train.txt": "./images/train/1.png\r\nC:\\me\\images\\train\\2.png\r\n"}
LISTS |= {"val.txt": "data/images/val/1.png"}


@pytest.mark.parametrize(
    ("folders", "files"),
    [
        ((), {"d.yaml": "path: ../sets/x\ntrain: images/train\nval: [images/val]\ntest:" + NAMES}),
        (
            (),
            {"d.yml": "\ufefftrain: train.txt\r\nval: val.txt\r\nnames:\r\n 1: cat\r\n 0: dog"}
            | LISTS,
        ),
        ((), {"d.yaml": "train: /content/x/images/train\nval: D:\\x\\images\\val" + NAMES}),
        ((), {"obj.names": "dog\ncat\n\n"} | LISTS),
        ((), {"labels/train/classes.txt": "\ufeffdog\r\ncat\r\n"}),
        (("{}", "{}"), {"classes.txt": "dog\ncat"}),
        (
            ("{}/images", "{}/labels"),
            {"d.yaml": "train: ../train/images\nval: ../val/images" + NAMES},
        ),
    ],
)
def test_the_yolo_layouts_give_the_same_records(tmp_path, folders, files):
    yolo_files(root := tmp_path / "set", *folders)
    for name, text in files.items():
        write(root / name, text)
    assert read(source := Yolo(root)) == BY_SPLIT
    assert [*source.schema["labels"].classes] == PETS
    assert not (source._traits.warnings or source._traits.account.warnings())


def test_a_yaml_is_only_text_and_one_folder_is_one_split(tmp_path):
    yolo_files(tmp_path)
    code = f"download: !!python/object/apply:os.mkdir ['{tmp_path}/ran']"
    write(tmp_path / "d.yaml", f"train: images/train\nval: images/train\nnames: [no, 007]\n{code}")
    source = Yolo(tmp_path)
    assert [*source.schema["labels"].classes] == ["no", "007"] and not (tmp_path / "ran").exists()
    assert [*read(source)] == ["train"] and "so there is no val" in told(source)


def test_a_split_with_no_images_or_no_labels_is_warned_of(tmp_path):
    yolo_files(tmp_path)
    (tmp_path / "labels/val/1.txt").unlink()
    (tmp_path / "images/test").mkdir()
    write(tmp_path / "d.yaml", "train: images/train\nval: images/val\ntest: images/test" + NAMES)
    empty, unlabelled = Yolo(tmp_path)._traits.warnings
    assert "there is no test" in empty and "No image of val has a box" in unlabelled


def test_voc_files_from_two_systems_name_one_class(tmp_path):
    for stem, name in ("a", "caf\u00e9 cat"), ("b", " cafe\u0301\u00a0cat"):
        picture(tmp_path / f"{stem}.png")
        write(tmp_path / f"{stem}.xml", voc_xml([(*CAT[:4], name)]))
    assert [*Voc(tmp_path).schema["labels"].classes] == ["caf\u00e9 cat"]


def test_yolo_lines_of_other_kinds(tmp_path):
    picture(tmp_path / "a.png")
    lines = "1.0 0,5 0,5 0,5 0,5", "1 .25 .25 .75 .5 .5 .75", "1 .5 .5 .5 .5 .1 .1 2 .9 .9 0"
    write(tmp_path / "a.txt", "\r\n".join([*lines, "", "7 .5 .5 .5 .5"]).encode("utf-16"))
    assert [box[4] for box in read(Yolo(tmp_path))[""]["a"]] == [*"1117"]
    write(tmp_path / "d.yaml", NAMES)
    assert read(source := Yolo(tmp_path)) == {"": {"a": [CAT] * 3}}
    for text in "Polygons are not read", "Keypoints are not read", "a.txt (line 5)":
        assert text in told(source)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 20 10 30 15", "looks like pixels"),
        ("0 .5 .5 .2 .2 .9", "confidence"),
        ("0.5 .5 .5 .2 .2", "whole number"),
        ("cat .5 .5 .2 .2", "is not `class"),
    ],
)
def test_a_bad_yolo_line_stops_the_conversion_or_costs_its_image(tmp_path, line, message):
    yolo_files(root := tmp_path / "in")
    write(root / "labels/train/2.txt", f"\n{line}")
    with pytest.raises(rk.InputError, match=f"2.txt, line 2: .*{message}"):
        rk.convert(Yolo(root), tmp_path / "out")
    assert len(rk.convert(Yolo(root), tmp_path / "out", on_error="skip")["train"]) == 1


def test_a_voc_devkit_with_parts_class_lists_and_some_masks(tmp_path):
    root, hand = tmp_path / "in/VOCdevkit/VOC2012", voc_xml([(1, 1, 3, 3, "hand")])
    part = re.search("<object>(.*)</object>", hand)[1]
    for stem, boxes in {"a": [CAT], "b": [], "c": [DOG], "d": [DOG]}.items():
        picture(root / f"JPEGImages/{stem}.jpg")
        inner = f"<part>{part}</part><difficult>1</difficult>"
        write(root / f"Annotations/{stem}.xml", voc_xml(boxes, inner=inner))
    write(root / "Annotations/gone.xml", hand)
    lists = {"train": "a\r\nb\r\n", "val": "c.jpg", "trainval": "a\nb\nc", "cat_train": "a 1\nd -1"}
    for name, text in lists.items():
        write(root / f"ImageSets/Main/{name}.txt", text)
    for folder in "SegmentationClass", "SegmentationObject":
        (root / folder).mkdir()
        Image.new("L", (40, 20), len(folder)).save(root / folder / "b.png")
    source = Voc(tmp_path / "in")
    assert read(source) == {"train": {"a": [CAT], "b": []}, "val": {"c": [DOG]}}
    for name in "trainval.txt", "cat_train.txt", "gone.xml", "d.jpg", "parts of objects":
        assert name in told(source)
    train = rk.convert(source, tmp_path / "out", shuffle=False)["train"]
    assert train[0]["difficult"].tolist() == [True] and train[0]["mask"] is None
    assert train.schema["mask"].role == "mask" and (train[1]["mask"] == 17).all()


def test_xml_beside_the_images_and_appends_that_match_classes_by_name(tmp_path):
    for folder, boxes in ("one", [DOG]), ("two", [CAT, DOG]), ("three", []):
        picture(tmp_path / folder / "a.png")
        picture(tmp_path / folder / "unseen.png")
        write(tmp_path / folder / "a.xml", voc_xml(boxes, (0, 0)))
    assert "1 image with no XML file" in told(Voc(tmp_path / "one"))
    rk.convert(Voc(tmp_path / "one", shorter_side=10), tmp_path / "out", split="train=1")
    for folder in "two", "three":
        train = rk.convert(Voc(tmp_path / folder), tmp_path / "out", append=True)["train"]
    assert [*train.schema["labels"].classes] == PETS and train[1]["labels"].tolist() == [1, 0]
    assert train[1]["boxes"].tolist() == [[5, 2.5, 15, 7.5], [0, 0, 10, 5]]
    assert train[2]["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY e "cat">]><annotation>&e;</annotation>', "entities"),
        ('<!DOCTYPE a SYSTEM "a.dtd"><annotation>&e;</annotation>', "entities"),
        ("<annotation><object>", "not valid XML"),
        ("<annotations><image/></annotations>", "not VOC's XML"),
        (voc_xml([(1, "", 3, 4, "cat")]), "object 1 needs numbers"),
    ],
)
def test_bad_xml_is_refused_by_name(tmp_path, text, message):
    picture(tmp_path / "a.png")
    write(tmp_path / "a.xml", text)
    with pytest.raises(rk.InputError, match=f"a.xml.*{message}"):
        Voc(tmp_path)


def bright(pixels):
    rows, columns = np.nonzero(np.asarray(pixels)[..., 0] > 127)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("upright", [None, True])
@pytest.mark.parametrize("turn", range(1, 9))
def test_boxes_bound_their_rectangle_in_turned_photos(tmp_path, turn, upright):
    (exif := Image.Exif())[274] = turn
    image = Image.new("RGB", (40, 24))
    image.paste("white", (6, 4, 18, 10))
    image.save(tmp_path / "a.png", exif=exif)
    with Image.open(tmp_path / "a.png") as opened:
        shown = ImageOps.exif_transpose(opened)
    write(tmp_path / "a.txt", yolo_lines([(*bright(shown), "cat")], PETS, shown.size))
    write(tmp_path / "a.xml", voc_xml([(*bright(image), "cat")], image.size))
    frame = shown if turn > 4 else image  # Only then can the stated size tell.
    text = coco_json({"a.png": [(*map(int, bright(frame)), "cat")]}, PETS, frame.size)
    options = {"upright": upright, "crop": 22, "resize": 44, "store": "pixels"}
    coco = Coco(write(tmp_path / "a.json", text), **options)
    for source in Yolo(tmp_path, **options), Voc(tmp_path, **options), coco:
        batch = source.take(np.array([0]))
        assert batch["boxes"][0].tolist() == [bright(batch["image"][0])]
    assert ("does not tell" in told(coco)) == (turn in (2, 3, 4))


def test_a_layout_is_read_from_a_url(tmp_path):
    import fsspec

    yolo_files(tmp_path / "set")
    write(tmp_path / "set/d.yaml", "path: .\ntrain: images/train\nval: images/val" + NAMES)
    write(tmp_path / "set/val.json", coco_json({"1.png": [DOG]}, PETS))
    write(tmp_path / "set/images/val/1.xml", voc_xml([DOG]))
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put(str(tmp_path / "set"), url, recursive=True)
    try:
        assert read(Yolo(url)) == read(Yolo(f"{url}/d.yaml")) == BY_SPLIT
        assert read(Coco(f"{url}/val.json")) == read(Voc(f"{url}/images/val")) == {"": {"1": [DOG]}}
    finally:
        memory.rm(url, recursive=True)


def small_coco(root):
    write(root / "annotations/a.json", coco_json({"1.png": [CAT], "2.png": [DOG]}, PETS, (40, 20)))
    for name in "1.png", "2.png":
        picture(root / "images" / name, (40, 20))
    return root


def test_a_coco_folder_does_not_count_its_images_as_left_out(tmp_path, monkeypatch):
    write(small_coco(tmp_path / "coco") / "notes.txt", "")
    monkeypatch.chdir(tmp_path)
    said = told(Coco("coco"))
    assert "1 file of another kind" in said and ".png" not in said


def test_coco_without_its_flag_is_appended_to_yolo(tmp_path, cli):
    yolo, out = tmp_path / "yolo", tmp_path / "out"
    picture(yolo / "images/a.png", (40, 20))
    picture(yolo / "masks/a.png", (40, 20))
    write(yolo / "labels/a.txt", "0 0.5 0.5 0.5 0.5")
    write(yolo / "classes.txt", "dog\ncat")
    said = str(cli("convert", "yolo", yolo, "-o", out, "--split", "train=1"))
    assert "or recordkit report" in said and "recordkit train" not in said
    assert "convert images DIR --masks DIR" in told(Yolo(yolo))
    coco = small_coco(tmp_path / "coco")
    cli("convert", "coco", coco, "-o", out, "--append", "--drop", "crowd")
    assert len(rk.open(out)["train"]) == 3
    source = Coco(coco, fields="image,boxes,labels", rename={"boxes": "at", "image": "photo"})
    split = rk.convert(source, tmp_path / "few", split="train=1", shuffle=False)["train"]
    assert [*split.schema] == ["photo", "at", "labels"] and split.schema["labels"].follows == "at"
    assert split[0]["at"].tolist() == [[*CAT[:4]]]


def test_a_limit_says_that_the_counts_are_of_all_images(tmp_path, cli):
    options = "--limit", 1, "--shorter-side", 10, "--split", "train=1", "-o", tmp_path / "out"
    said = str(cli("convert", "coco", small_coco(tmp_path / "coco"), *options))
    assert "2 images resized" in said and "whole source, before --limit" in said
