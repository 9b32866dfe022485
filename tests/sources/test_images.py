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
    assert "Passed over 2 files" in cli("convert", "images", "in", "-o", "again")[1]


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
