import io

import numpy as np
import pytest
from PIL import Image, JpegImagePlugin

import recordkit as rk
from tests.pictures import photo


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(*names):
        for name in names:
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (4, 4)).save(tmp_path / "in" / name, "png")

    return write


def classes_by_name(source):
    dataset = rk.convert(source, "out", overwrite=True)
    classes = dataset.schema["label"].classes
    return {
        split: {r["name"]: None if r["label"] is None else classes[r["label"]] for r in records}
        for split, records in dataset.items()
    }


def test_split_folders_share_one_sorted_class_map(make, cli, tmp_path):
    make("train/dog/a.png", "train/cat/x/b", "val/dog/c.png", "test/d.png", "train/cat/.e.png")
    (tmp_path / "in/train/dog/notes.txt").write_text("BM is not a bitmap")
    assert classes_by_name(rk.sources.Images("in")) == {
        "train": {"train/cat/x/b": "cat", "train/dog/a.png": "dog"},
        "val": {"val/dog/c.png": "dog"},
        "test": {"test/d.png": None},
    }
    assert rk.open("out").schema["label"].classes == ("cat", "dog")
    said = cli("convert", "images", "in", "-o", "again")[1]
    assert "1 file with a hidden name" in said and "of another kind: in/train/dog/notes.txt" in said


def test_a_class_may_be_called_train(make):
    make("train/a.png", "bus/b.png")
    found = classes_by_name(rk.sources.Images("in"))
    assert found["train"] | found["eval"] == {"train/a.png": "train", "bus/b.png": "bus"}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a/1.png", "2.png"], "2.png lies beside"),
        (["train/a/1.png", "more/a/2.png"], "beside others"),
    ],
)
def test_an_unclear_tree_is_refused(make, names, cause):
    make(*names)
    with pytest.raises(rk.InputError, match=cause):
        rk.convert(rk.sources.Images("in"), "out")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("x/é 1.png 10\nb.png 2\n", ["10", "2"]),
        ("file,label\nx/é 1.png,sea lion\nb.png, cat\n", ["sea lion", "cat"]),
        ('"x/é 1.png";"sea lion"\n"b.png";"cat"\n', ["sea lion", "cat"]),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_list_of_paths_and_labels(make, tmp_path, text, labels, encoding):
    make("x/é 1.png", "b.png")
    (tmp_path / "in/list.txt").write_text(text, encoding)
    expected = dict(zip(["x/é 1.png", "b.png"], labels, strict=True))
    assert classes_by_name(rk.sources.Images("in", lists={"val": "in/list.txt"})) == {
        "val": expected
    }
    found = classes_by_name(rk.sources.Images("in/list.txt"))
    assert found["train"] | found["eval"] == expected


def test_photos_are_stored_small_and_never_enlarged(tmp_path, cli):
    (folder := tmp_path / "raw").mkdir()
    sizes = {"wide.jpg": (100, 155), "tall.png": (130, 70), "small.jpg": (30, 50)}
    for name, size in sizes.items():
        photo(*size).save(folder / name)
    command = "convert", "images", folder, "--split", "train=1", "-o"
    assert "changed" not in "".join(cli(*command, tmp_path / "exact")[1:])
    said = "".join(cli(*command, tmp_path / "out", "--shorter-side", 64)[1:])
    assert "Pixels were changed: 2 images resized" in said
    (batch,) = rk.Loader(rk.open(tmp_path / "out")["train"], 3, decode=False)
    stored = dict(zip(batch["name"], batch["image"], strict=True))
    assert stored.pop("small.jpg") == (folder / "small.jpg").read_bytes()
    for name, size in {"wide.jpg": (99, 64), "tall.png": (64, 118)}.items():
        with Image.open(io.BytesIO(stored[name])) as found, Image.open(folder / name) as source:
            assert (found.size, JpegImagePlugin.get_sampling(found)) == (size, 2)  # That is 4:2:0.
            expected = np.asarray(source.resize(size, Image.Resampling.BILINEAR).convert("L"), int)
            assert np.abs(np.asarray(found.convert("L")) - expected).mean() < 3
    cli(*command, tmp_path / "rough", "--shorter-side", 64, "--jpeg-quality", 20)
    (rough,) = rk.Loader(rk.open(tmp_path / "rough")["train"], 3, decode=False)
    assert all(len(a) < len(b) for a, b in zip(rough["image"], batch["image"], strict=True))
    assert cli(*command, tmp_path / "no", "--jpeg-quality", 101)[0] == 2


def test_wrappers_are_not_classes(make):
    make("w/train/cat/images/1.png", "w/train/dog/images/2.png", "w/val/images/3.png")
    assert [[*split.values()] for split in classes_by_name(rk.sources.Images("in")).values()] in (
        [["cat", "dog"], [None]],
        [["dog", "cat"], [None]],
    )


@pytest.mark.parametrize("start", ["/elsewhere/base/", "C:\\data\\", "../old/", "old/"])
def test_a_list_may_hold_the_paths_of_another_machine(make, tmp_path, start):
    make("a/1.png", "b/1.png")
    (tmp_path / "list.txt").write_text(f"{start}a/1.png 0\n{start}b/1.png 1\n")
    found = classes_by_name(rk.sources.Images("in", lists={"test": "list.txt"}))
    assert found == {"test": {"a/1.png": "0", "b/1.png": "1"}}


@pytest.mark.parametrize(
    ("head", "row", "others"),
    [
        ("id_code,diagnosis\n", "00{n},{c}", []),
        ("", "00{n}.png,{c}", []),
        ("label;patient;image_id\r\n", '"{c}";p{n};/old/in/00{n}.png', ["patient"]),
        (",filename,label\n", "{n},00{n}.png,{c}", ["column_1"]),
    ],
)
def test_a_table_gives_labels_and_other_fields(make, tmp_path, head, row, others):
    expected = {f"00{n}.png": ["pug", "great dane"][n % 2] for n in range(4)}
    make(*expected)
    rows = (row.format(n=n, c=name) + "\n" for n, name in enumerate(expected.values()))
    (tmp_path / "labels.csv").write_text(head + "".join(rows))
    found = classes_by_name(rk.sources.Images("in", labels="labels.csv"))
    assert found["train"] | found["eval"] == expected
    assert set(rk.open("out").schema) == {"name", "image", "label", *others}


def test_a_table_groups_and_leaves_test_unlabelled(make, tmp_path, cli):
    make(*(f"train_images/{n}.png" for n in range(8)), "test_images/0.png")
    rows = "".join(f"{n},{n % 2},{n // 2}\n" for n in range(8))
    (tmp_path / "train.csv").write_text(f"image,grade,patient\n{rows}")
    words = "convert", "images", "in", "--labels", "train.csv", "--label", "grade", "-o", "out"
    assert cli(*words, "--split", "train=0.5,eval=0.5", "--group-by", "patient")[0] == 0
    train, held, (test,) = rk.open("out").values()
    assert not {r["patient"] for r in train} & {r["patient"] for r in held}
    assert all(r["label"] == int(r["name"][-5]) % 2 for r in train)
    assert (test["label"], test["patient"]) == (None, None)


def test_files_with_no_row_and_rows_with_no_file_are_reported_together(make, tmp_path, cli):
    make("a.png", "b.png", "c.png")
    (tmp_path / "labels.csv").write_text("id,label\na,x\nb,y\nz,x\n")
    words = "convert", "images", "in", "--labels", "labels.csv", "-o", "out"
    status, _, errors = cli(*words)
    assert status == 1 and "row 3: 'z' has no file" in errors and "c.png has no row" in errors
    assert cli(*words, "--on-error", "skip")[0] == 0 and sum(map(len, rk.open("out").values())) == 2
