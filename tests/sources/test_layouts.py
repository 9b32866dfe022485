"""Datasets as they are published: which names are splits, for every source."""

import os
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import recordkit as rk
from recordkit.format.encode import encode
from recordkit.format.layout import choose_layout
from tests.oracles import everything, folder_bytes, write_tar

# The names of each split's file or folder. Most are those in torchvision's and TFDS's loaders, and in
# Hugging Face's guide to repositories.
PUBLISHED = {
    "FER-2013": {"train": "train", "test": "test"},
    "COCO": {"train": "train2017", "val": "val2017", "test": "test2017"},
    "Stanford Cars": {"train": "cars_train", "test": "cars_test"},
    "GTSRB": {"train": "Final_Training", "test": "Final_Test"},
    "Places365": {"train": "train_256", "val": "val_256", "test": "test_256"},
    "WIDER FACE": {"train": "WIDER_train", "val": "WIDER_val", "test": "WIDER_test"},
    "SVHN": {"train": "train_32x32", "test": "test_32x32"},
    "PCam": {
        "train": "level_2_split_train",
        "val": "level_2_split_valid",
        "test": "level_2_split_test",
    },
    "GAP": {"val": "gap-development", "test": "gap-test"},
    "e-SNLI": {"train": "esnli_train_1", "val": "esnli_dev", "test": "esnli_test"},
    "MRPC": {"train": "msr_paraphrase_train", "test": "msr_paraphrase_test"},
    "Hugging Face": {"train": "my_train_file", "val": "my_validation_file", "test": "my_test_file"},
    "numbered": {"train": "train1", "test": "test1"},
    "TFX": {"train": "Split-train", "eval": "Split-eval"},
    "sets": {"train": "training_set", "test": "test_set"},
    "short": {"train": "TRN", "val": "VAL", "test": "TST"},
    "camel case": {"train": "TrainData", "test": "TestData"},
    "joined": {"train": "trainset", "val": "valset"},
    "a shared word": {"train": "eval_train", "test": "eval_test"},
}
NOT_SPLITS = [
    ["train", "bus", "car"],
    ["bullet_train", "school_bus"],
    ["contest", "protest", "latest"],
    ["value", "interval", "trains"],
    ["part1", "part2"],
    ["train_a", "train_b"],
]
NOT_THERE = {("npz", "e-SNLI"), ("npy", "e-SNLI")}  # Arrays do not come in numbered parts.
KEPT_IN_TFRECORDS = {"training", "valid", "dev", "validation"}
UNCLEAR = [["train", "test", "extra"], ["seg_train", "seg_test", "seg_pred"]]


def write_csv(path, numbers):
    path.write_text("id,y\n" + "".join(f"{n},{n % 2}\n" for n in numbers))


def write_tfrecord(path, numbers):
    layout = choose_layout(rk.Schema.parse("id:int64"), {})
    path.write_bytes(encode(layout, {"id": np.array(numbers)}).values.tobytes())


def write_hdf5(path, numbers):
    with h5py.File(path, "w") as file:
        file["id"] = numbers


def write_images(folder, numbers, classes=("cat", "dog"), shift=0):
    for n in numbers:
        (place := folder / classes[n % len(classes)]).mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), n + shift).save(place / f"{n}.png")


FILES = {
    "csv": (".csv", write_csv, []),
    "binary": (".bin", lambda path, n: np.array(n, "<i8").tofile(path), ["--layout", "id:int64"]),
    "tfrecord": (".tfrecord", write_tfrecord, []),
    "parquet": (".parquet", lambda path, n: pq.write_table(pa.table({"id": n}), path), []),
    "jsonl": (".jsonl", lambda path, n: path.write_text("".join(f'{{"id":{i}}}\n' for i in n)), []),
    "hdf5": (".h5", write_hdf5, []),
    "tar": (
        ".tar",
        lambda path, n: write_tar(path, {f"{i}.cls": b"%d" % i for i in n}),
        ["--fields", "cls"],
    ),
}
KINDS = [*FILES, *(f"{kind} in folders" for kind in FILES), "npz", "npy", "npz files"]
KINDS += ["images", "flat images", "wrapped images", "splits in classes", "stego"]


def lay_out(kind, root, parts):
    """Write the records of each name as this kind of source has them. Return the command's words."""
    root.mkdir(exist_ok=True)
    if (base := kind.removesuffix(" in folders")) in FILES:
        ending, write, options = FILES[base]
        for name, numbers in parts.items():
            path = root / (f"{name}{ending}" if base == kind else f"{name}/part-0{ending}")
            path.parent.mkdir(exist_ok=True)
            write(path, numbers)
        return [base, root, *options]
    if kind == "npz":
        np.savez(root / "a.npz", **{f"id_{name}": numbers for name, numbers in parts.items()})
    for name, numbers in parts.items():
        if kind == "npy":
            np.save(root / f"{name}_id.npy", numbers)
        elif kind == "npz files":
            np.savez(root / f"{name}.npz", id=numbers)
        elif kind == "stego":
            write_images(root / "cover" / name, numbers, [""])
            write_images(root / "stego" / name, numbers, [""], 1)
        elif kind == "splits in classes":
            write_images(root, numbers, [f"cat/{name}", f"dog/{name}"])
        elif kind == "wrapped images":
            write_images(root / "archive" / name / name, numbers, ["cat/images", "dog/images"])
        elif "images" in kind:
            write_images(root / name, numbers, *[[""]] * (kind == "flat images"))
    if kind == "stego":
        return ["stego", "--cover", root / "cover", "--stego", root / "stego"]
    return ["arrays" if kind.startswith("np") else "images", root]


def members(folder):
    """Return the numbers of the records in each split."""
    found = {}
    for name, split in rk.open(folder).items():
        batch = everything(split)
        column = next(batch[key] for key in ("image", "cover", *batch) if key in batch)
        found[name] = sorted(column.reshape(len(column), -1)[:, 0].tolist())
    return found


def numbered_parts(names):
    return {
        name: list(range(20 * place, 20 * place + 4 + place)) for place, name in enumerate(names)
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_published_splits_stay_apart(new_folder, cli, kind):
    for layout, names in PUBLISHED.items():
        if (kind, layout) in NOT_THERE:
            continue
        if kind == "tfrecord":
            spelled = {s: KEPT_IN_TFRECORDS & {*n.lower().split("_")} for s, n in names.items()}
            names = {min(spelled[split], default=split): name for split, name in names.items()}
        parts, folder = numbered_parts(names.values()), new_folder()
        status, printed, errors = cli(
            "convert", *lay_out(kind, folder / "in", parts), "-o", folder / "o"
        )
        assert status == 0, (layout, errors)
        assert members(folder / "o") == {split: parts[name] for split, name in names.items()}, (
            layout
        )
        assert all(f"{split} from " in printed for split in names), layout
        if "images" in kind or "classes" in kind:
            label = rk.open(folder / "o").schema.get("label")
            assert (label and label.classes) == (None if "flat" in kind else ("cat", "dog")), layout


@pytest.mark.parametrize("kind", [*FILES, "csv in folders", "flat images", "stego"])
def test_other_names_are_no_splits(new_folder, cli, kind):
    for names in NOT_SPLITS:
        parts, folder = numbered_parts(names), new_folder()
        assert cli("convert", *lay_out(kind, folder / "in", parts), "-o", folder / "o")[0] == 0, (
            names
        )
        found = members(folder / "o")
        assert [*found] == ["train", "eval"] and len(found["eval"]) < 3, names
        if "images" in kind:
            assert rk.open(folder / "o").schema["label"].classes == tuple(sorted(names))


@pytest.mark.parametrize("kind", [*FILES, "npz", "images", "flat images", "stego"])
def test_an_unclear_layout_stops_and_names_the_way_out(new_folder, cli, kind):
    for names in UNCLEAR:
        words = lay_out(kind, (folder := new_folder()) / "in", numbered_parts(names))
        status, _, errors = cli("convert", *words, "-o", folder / "o")
        assert status == 1 and ("--drop" if kind == "npz" else "train=PATH") in errors, names
        assert not (folder / "o").exists()
        if kind not in ("npz", "stego"):
            assert (
                cli("convert", words[0], f"train={words[1]}", *words[2:], "-o", folder / "o")[0]
                == 0
            )
            assert len(members(folder / "o")["train"]) == 15


def test_unnamed_files_of_data_are_train_beside_test(tmp_path, cli):
    parts = numbered_parts(["data_batch_1", "data_batch_2", "test_batch"])  # As in CIFAR-10.
    cli("convert", *lay_out("binary", tmp_path / "in", parts), "-o", tmp_path / "o")
    first, second, test = parts.values()
    assert members(tmp_path / "o") == {"train": first + second, "test": test}


@pytest.mark.parametrize(
    ("kind", "names"), [("images", ["training", "testing"]), ("tfrecord", ["train", "validation"])]
)
def test_spellings_that_have_always_worked_are_kept(tmp_path, cli, kind, names):
    cli(
        "convert",
        *lay_out(kind, tmp_path / "in", parts := numbered_parts(names)),
        "-o",
        tmp_path / "o",
    )
    assert members(tmp_path / "o") == parts


@pytest.mark.slow
@given(
    kind=st.sampled_from([*FILES, "images", "stego"]),
    sizes=st.tuples(*[st.integers(2, 9)] * 3),
    test=st.sampled_from(["test", "testing", "test_b"]),
    options=st.fixed_dictionaries(
        {"seed": st.integers(0, 99), "shuffle": st.booleans(), "shards": st.integers(1, 4)},
        optional={"split": st.just("train=0.5,eval=0.5"), "limit": st.integers(2, 5)},
    ),
    mixed=st.booleans(),
)
def test_a_record_given_in_one_split_is_in_no_other(new_folder, kind, sizes, test, options, mixed):
    names = zip(("train", "val", test), sizes, strict=True)
    parts = {name: list(range(20 * n, 20 * n + size)) for n, (name, size) in enumerate(names)}
    make = {
        "csv": rk.sources.Csv,
        "binary": lambda root: rk.sources.Binary(root, layout="id:int64"),
        "tfrecord": rk.sources.TFRecord,
        "parquet": rk.sources.Parquet,
        "jsonl": rk.sources.Jsonl,
        "hdf5": rk.sources.Hdf5,
        "tar": lambda root: rk.sources.Tar(root, fields="cls"),
        "images": rk.sources.Images,
        "stego": lambda root: rk.sources.Stego(root / "cover", root / "stego"),
    }[kind]
    sources = {}
    for name, numbers in parts.items():
        lay_out(kind, root := new_folder(), {"part": numbers})
        sources[name] = make(root)
    if mixed and kind in FILES and kind != "tar":
        sources["val"] = {"id": np.array(parts["val"])} | (
            {"y": np.ones(sizes[1], int)} if kind == "csv" else {}
        )
    found = members(rk.convert(sources, new_folder(), **options).path)
    assert set(found.pop(test)) <= set(parts.pop(test))
    for name, numbers in found.items():
        assert set(numbers) <= set(
            parts["train"] + parts["val"] if "split" in options else parts[name]
        )


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_given_splits_share_types_and_classes_and_test_may_lack_labels(here, cli):
    Path("a.csv").write_text("x,code,kind\n1,10,dog\n2,11,cat\n")
    Path("b=1.csv").write_text("x,code,kind\n3.5,007,ant\n")
    Path("c.csv").write_text("X,code\n4,12\n")
    words = "train=a.csv", "val=b=1.csv", "test=c.csv", "--label", "kind"
    assert "val from b=1.csv" in cli("convert", "csv", *words, "-o", "out")[1]
    found = rk.open("out")
    assert found.schema["kind"] == rk.Field("int64", classes=["ant", "cat", "dog"], optional=True)
    assert found["val"][0] == {"x": 3.5, "code": "007", "kind": 0}
    assert found["test"][0] == {"x": 4, "code": "12", "kind": None}
    labelled = {
        name: rk.sources.Csv(file, label="kind")
        for name, file in (("train", "a.csv"), ("val", "b=1.csv"))
    }
    again = rk.convert(labelled | {"test": rk.sources.Csv("c.csv")}, "again")
    assert folder_bytes(again.path) == folder_bytes("out")
    assert cli("convert", "csv", "b=1.csv", "-o", "one")[0] == 0
    for wrong in (
        ("train=a.csv", "test=a.csv"),
        ("train=c.csv", "test=a.csv"),
        ("train=a.csv", "c.csv"),
    ):
        assert cli("convert", "csv", *wrong, "-o", "no")[0] and not os.path.exists("no")


def test_sources_of_different_kinds_get_one_class_map(here):
    train = rk.sources.Arrays({"x": np.ones(3, "u1"), "y": ["dog", "cat", "dog"]}, label="y")
    val = rk.sources.Records([{"x": 0.5, "y": "dog"}, {"x": 2.0, "y": "ant"}])
    found = rk.convert({"train": train, "val": val, "test": {"x": [7]}}, "out", shuffle=False)
    assert found.schema["y"].classes == ("ant", "cat", "dog")
    assert [[r["y"] for r in split] for split in found.values()] == [[2, 1, 2], [2, 0], [None]]
    assert [r["x"] for r in found["val"]] == [0.5, 2]
    with pytest.raises(rk.InputError, match="would change that"):
        rk.convert({"train": {"x": [2**53 + 1]}, "test": {"x": [0.5]}}, "no")
    with pytest.raises(rk.InputError, match=r"'x' is int64 in train, and int64\[2\] in test"):
        rk.convert({"train": {"x": [1]}, "test": {"x": [[1, 2]]}}, "no")
    assert [*rk.convert({"train": [1, 2], "test": [3, 4]}, "fields").schema] == ["train", "test"]


@pytest.mark.parametrize("kind", [*(kind for kind in FILES if kind != "tar"), "npz"])
def test_columns_are_picked_and_renamed(here, cli, kind):
    columns = {"a1": np.arange(3), "a2": np.arange(3) + 3, "b": np.arange(3) + 6}
    np.savez("a.npz", rate=100, **columns)
    np.column_stack([*columns.values()]).tofile("a.bin")
    Path("a.csv").write_text("a1,a2,b\n0,3,6\n1,4,7\n2,5,8\n")
    rk.convert(columns, "made", split="train=1", shuffle=False)
    pq.write_table(table := pa.table(columns), "a.parquet")
    table.to_pandas().to_json("a.jsonl", orient="records", lines=True)
    with h5py.File("a.hdf5", "w") as file:
        file.update(columns)
    words = {
        kind: [kind, f"a.{kind}"],
        "npz": ["arrays", "a.npz"],
        "binary": ["binary", "a.bin", "--layout", "a1:int64,a2:int64,b:int64"],
        "csv": ["csv", "a.csv"],
        "tfrecord": ["tfrecord", "made"],
    }[kind] + ["--split", "train=1", "--no-shuffle", "-o", "out"]
    assert "no column 'c'" in cli("convert", *words, "--fields", "c")[2]
    assert cli("convert", *words, "--fields", "b,a*", "--drop", "a1", "--rename", "a2=x")[0] == 0
    assert rk.open("out")["train"][1] == {"b": 7, "x": 4}


def test_arrays_with_splits_take_options_by_field(here, cli):
    parts = {"train": 5, "val": 3, "test": 3}
    arrays = {f"{s}_images": np.zeros((n, 2, 2), "u1") for s, n in parts.items()}
    arrays |= {f"{s}_labels": np.arange(n)[:, None] % 2 for s, n in parts.items() if s != "test"}
    np.savez("a.npz", rate=100, **arrays)
    assert "--drop" in cli("convert", "arrays", "a.npz", "-o", "out")[2]
    options = "--drop", "rate", "--label", "labels", "--rename", "images=image"
    assert cli("convert", "arrays", "a.npz", *options, "-o", "out")[0] == 0
    assert {name: len(split) for name, split in rk.open("out").items()} == parts
    assert [*rk.open("out").schema] == ["image", "labels"] and rk.open("out")["test"][0][
        "labels"
    ] is None


def test_brackets_in_a_path_are_no_pattern(here):
    for name in "d[1]/a[2].bin", "d1/a2.bin":
        Path(name).parent.mkdir()
        Path(name).write_bytes(bytes([len(name)]))
    for pattern in "d[1]/*.bin", "d[1]/a[2]*", "d*/a[2].bin":
        assert rk.sources.Binary(pattern, layout="n:uint8").take(np.arange(1))["n"] == [13]
    assert rk.sources.Binary("d[0-9]/*", layout="n:uint8").take(np.arange(1))["n"] == [9]


def test_what_may_be_a_mistake_is_pointed_out(here, cli):
    Path("a.csv").write_text("y,Usage\n<=50K,Training\n<=50K.,PublicTest\n")
    errors = cli("convert", "csv", "a.csv", "--label", "y", "-o", "a")[2]
    assert "'<=50K' and '<=50K.'" in errors and "'Usage' seems to give" in errors
    write_images(Path("digits"), range(3), ["1", "2", "10"])
    assert "sorted as text" in cli("convert", "images", "digits", "-o", "b")[2]


def test_a_stray_table_is_named_before_any_is_read(here, cli):
    lay_out("csv", Path("in"), numbered_parts(["train", "test"]))
    Path("in/gender_submission.csv").write_text("other\n1\n")
    assert "train=PATH" in cli("convert", "csv", "in", "--label", "y", "-o", "a")[2]


def test_lists_of_bare_paths_and_a_wrapped_split_with_no_classes(here, cli):
    write_images(Path("food"), range(2))
    Path("train.txt").write_text("cat/0\ndog/1\n")
    words = "convert", "images", "food", "--list", "train=train.txt"
    assert "--label folder" in cli(*words, "-o", "a")[1]
    cli(*words, "--label", "folder", "-o", "b")
    write_images(Path("seg_pred"), [7], ["seg_pred"])
    cli("convert", "images", "train=food", "pred=seg_pred", "-o", "c")
    assert (
        rk.open("b").schema["label"].classes
        == rk.open("c").schema["label"].classes
        == ("cat", "dog")
    )


def test_x_and_y_may_run_into_the_split(here, cli):
    parts = numbered_parts(["Xtrain", "Xval", "Xtest"])
    cli("convert", *lay_out("csv", Path("in"), parts), "-o", "a")
    assert members("a") == dict(zip(["train", "val", "test"], parts.values(), strict=True))
    np.savez("a.npz", Xtrain=[1, 2], ytrain=[0, 1], Xtest=[3, 4], ytest=[1, 0])
    cli("convert", "arrays", "a.npz", "-o", "b")
    assert members("b") == {"train": [1, 2], "test": [3, 4]}
    assert [*rk.open("b").schema] == ["X", "y"]
    np.savez("b.npz", xval=[1, 2], yval=[0, 1], height=[3, 4])
    cli("convert", "arrays", "b.npz", "-o", "c")
    assert [*rk.open("c").schema] == ["xval", "yval", "height"]


def test_a_file_of_another_kind_gets_the_right_command(here, cli):
    kinds = "csv", "parquet", "hdf5"
    for kind in kinds:
        ending, write, _ = FILES[kind]
        write(file := Path(f"a{ending}"), [1, 2, 3])
        for other in {*kinds, "arrays"} - {kind}:
            assert f"recordkit convert {kind}`" in cli("convert", other, file, "-o", "o")[2]
    assert "images" in cli("convert", "a.csv", "-o", "o")[2]
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
    Path("a.csv").write_text(pointer)
    assert "git lfs pull" in cli("convert", "csv", "a.csv", "-o", "o")[2]
