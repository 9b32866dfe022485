"""An append takes over how its dataset was made, and keeps its records in their splits."""

import io
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import recordkit as rk
from recordkit.format import manifest
from recordkit.write import copies
from tests.oracles import flip, folder_bytes
from tests.test_repair import reseal


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name, header, rows):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))
    return name


def numbers(name, ids):
    return rk.sources.Csv(table(name, ["id"], [[n] for n in ids]))


def photo(name, size=(40, 60), shade=0):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (shade, 0, 0)).save(name)


def homes(dataset, field="id"):
    return {name: sorted(split[field].tolist()) for name, split in dataset.items()}


def refused(source, match, **options):
    before = folder_bytes("out")
    with pytest.raises(rk.InputError, match=match):
        rk.convert(source, "out", append=True, **options)
    assert folder_bytes("out") == before


@pytest.mark.parametrize("given", [{}, {"features": "x*"}, {"features": "x2,x1", "label": "y"}])
def test_features_and_label_keep_their_meaning_in_a_file_with_another_order(given):
    first = table("a.csv", ["x1", "x2", "y"], [[1, 2, "A7"], [3, 4, "1.0"]])
    rk.convert(rk.sources.Csv(first, features="x2,x1", label="y"), "out", split="train=1")
    later = table("b.csv", ["y", "x1", "x2"], [["1.0", 5, 6]])
    dataset = rk.convert(rk.sources.Csv(later, **given), "out", append=True)
    record = dataset["train"][-1]
    assert (record["features"].tolist(), record["y"]) == ([6, 5], 0)
    assert dataset.schema["y"].classes == ("1.0", "A7")


def test_options_that_contradict_the_dataset_are_refused_by_name():
    file = table("a.csv", ["p", "q", "y", "z"], [[1, 2, "a", "b"], [3, 4, "b", "a"]])
    rk.convert(rk.sources.Csv(file, features="p,q", label="y"), "out", group_by="z")
    refused(rk.sources.Csv(file, features="q,p"), "--features p,q, and the other with q,p")
    refused(rk.sources.Csv(file, label="z"), "--label y, and the new records with --label z")
    refused(rk.sources.Csv(file, drop="q"), "no column 'q'")
    refused(rk.sources.Csv(file), "--group-by z, and --group-by y", group_by="y")
    refused(rk.sources.Csv(file), "--group-by z, and --stratify y", stratify="y")


def test_a_dataset_that_does_not_name_its_features_gets_a_warning(caplog):
    file = table("a.csv", ["p", "q", "r"], [[n, 100 + n, n % 3] for n in range(30)])
    rk.convert(rk.sources.Csv(file, features="p,q,r"), "out")
    reseal(Path("out"), lambda content, _: content.pop("notes"))
    rk.convert(rk.sources.Csv(file, features="q,p,r"), "out", append=True)
    assert "places 0, 1 of 'features'" in caplog.text


@pytest.mark.parametrize("kind", ["folder", "parquet", "table"])
def test_new_photos_are_shrunk_as_the_first_were(kind):
    def source(folder, **options):
        if kind == "folder":
            return rk.sources.Images(folder, **options)
        cells = [{"bytes": p.read_bytes(), "path": p.name} for p in Path(folder).iterdir()]
        pq.write_table(frame := pa.table({"image": cells}), f"{folder}.parquet")
        is_plain = kind == "table" and not options
        return frame if is_plain else rk.sources.Parquet(f"{folder}.parquet", **options)

    photo("a/1.jpg"), photo("a/2.jpg", (60, 40)), photo("b/3.jpg", (200, 100))
    rk.convert(source("a", shorter_side=20), "out", split="train=1")
    refused(source("b", shorter_side=30), "--shorter-side 20, and the new records with")
    refused(source("b", resize=30), "--shorter-side 20, so an append cannot have --resize")
    (batch,) = rk.Loader(rk.convert(source("b"), "out", append=True)["train"][2:], 1, decode=False)
    assert Image.open(io.BytesIO(batch["image"][0])).size == (40, 20)


def test_a_table_of_labels_is_read_as_the_first_was():
    for folder, rows in ("a", [[1, "x", "A1"], [2, "y", "B2"]]), ("b", [[3, "y", 401]]):
        for row in rows:
            photo(f"{folder}/{row[0]}.png")
        table(f"{folder}.csv", ["file", "grade", "code"], rows)
    rk.convert(rk.sources.Images("a", labels="a.csv", label="grade"), "out", split="train=1")
    refused(rk.sources.Images("b", labels="b.csv", label="code"), "--label grade")
    record = rk.convert(rk.sources.Images("b", labels="b.csv"), "out", append=True)["train"][-1]
    assert (record["label"], record["code"]) == (1, "401")


@pytest.mark.parametrize("split", [None, "train=0.5,eval=0.5"])
def test_a_night_with_only_test_files_adds_them_to_test(split):
    for number, folder in enumerate(["train", "train", "test"]):
        photo(f"in/{folder}/a/{number}.png", shade=number)
    rk.convert(rk.sources.Images("in"), "out", update=True, split=split)
    for number in range(3, 9):
        photo(f"in/test/a/{number}.png", shade=number)
    dataset = rk.convert(rk.sources.Images("in"), "out", update=True, split=split)
    assert homes(dataset, "name")["test"] == [f"test/a/{n}.png" for n in range(2, 9)]


def test_update_tells_files_of_one_name_in_two_splits_apart():
    def source():
        return {s: rk.sources.Images(s, labels=f"{s}.csv", label="y") for s in ("train", "val")}

    for count in 2, 3, 3:
        for shade, split in enumerate(["train", "val"]):
            [photo(f"{split}/{n}.png", shade=shade) for n in range(count)]
            table(f"{split}.csv", ["file", "y"], [[f"{n}.png", "a"] for n in range(count)])
        dataset = rk.convert(source(), "out", update=True)
    assert [*homes(dataset, "name").values()] == [["0.png", "1.png", "2.png"]] * 2


def test_a_file_named_for_a_split_joins_it():
    given = {"train": numbers("a.csv", range(9)), "validation": numbers("b.csv", [9, 10])}
    rk.convert(given | {"test": numbers("c.csv", [11, 12])}, "out")
    for name, ids in ("test", range(20, 40)), ("val", range(40, 60)), ("train", range(60, 80)):
        dataset = rk.convert(numbers(f"june/{name}.csv", ids), "out", append=True)
    assert homes(dataset) == {
        "train": [*range(9), *range(60, 80)],
        "validation": [9, 10, *range(40, 60)],
        "test": [11, 12, *range(20, 40)],
    }


def test_a_training_file_is_divided_as_the_first_was_and_stays_out_of_test(caplog):
    given = {"train": numbers("a.csv", range(10)), "test": numbers("b.csv", range(10, 20))}
    rk.convert(given, "out", split="train=0.8,eval=0.2")
    dataset = rk.convert(numbers("train.csv", range(20, 120)), "out", append=True)
    assert [*map(len, dataset.values())] == [88, 22, 10] and not caplog.text
    rk.convert(numbers("val.csv", range(120, 130)), "out", append=True)
    assert "named for val" in caplog.text


def visits(first, patients):
    return {"id": first + np.arange(len(patients)), "patient": np.array(patients)}


@pytest.mark.parametrize("repairs", ["", "sound", "manifest"])
def test_groups_stay_whole_through_given_splits_and_repair(repairs):
    rk.convert(visits(0, [*range(20)] * 2), "out", group_by="patient", split="train=.5,test=.5")
    if repairs == "manifest":
        flip("out/manifest.json", Path("out/manifest.json").stat().st_size - 9)
    if repairs:
        rk.repair(shutil.move("out", "before"), "out")
    known = {name: split["patient"][0] for name, split in rk.open("out").items()}
    refused({"train": visits(50, [known["test"]])}, "that group is in test")
    refused({"train": visits(50, [77]), "test": visits(51, [77])}, "that group is in train")
    rk.convert({"test": visits(50, [known["test"], 30])}, "out", append=True, group_by="patient")
    given = {"train": visits(60, [*range(32)]), "test": visits(99, [31])}
    dataset = rk.convert(given, "out", append=True, split="train=1")
    train, test = ({*dataset[name]["patient"]} for name in ("train", "test"))
    assert not train & test and {30, 31} <= test and sum(map(len, dataset.values())) == 75


@pytest.mark.slow
@pytest.mark.parametrize(("each", "classes"), [(1, 7), (2, 10), (15, 4)])
def test_small_stratified_appends_are_fair_to_every_class(each, classes):
    def source(first):
        ids = first + np.arange(each * classes)
        return rk.sources.Arrays({"id": ids, "label": ids % classes}, label="label")

    ids = np.arange(-10 * classes, 0)
    rk.convert(
        rk.sources.Arrays({"id": ids, "label": ids % classes}, label="label"),
        "out",
        stratify="label",
    )
    for night in range(40):
        held = rk.convert(source(night * each * classes), "out", append=True)["eval"]
    counts = np.bincount(held["label"][held["id"] >= 0], minlength=classes)
    assert np.abs(counts - 4 * each).max() <= 4


@pytest.mark.parametrize(
    ("ids", "said"),
    [
        (range(300, -1, -1), "are those that version 1 added"),
        (range(400), "include many that version 1 added"),
        (range(1000, 1301), "are those that version 2 added"),
        (range(2000, 2301), ""),
    ],
)
def test_records_that_came_before_are_pointed_out(caplog, ids, said):
    rk.convert({"id": np.arange(301)}, "out")
    rk.convert({"id": np.arange(1000, 1301)}, "out", append=True)
    rk.convert({"id": np.array(ids)}, "out", append=True, seed=5, shards=3)
    assert said in caplog.text and bool(said) == bool(caplog.text)


def test_a_repeat_is_known_after_longer_text_has_changed_the_layout(caplog):
    rk.convert({"text": ["a", "b"]}, "out", split="train=1")
    rk.convert({"text": ["much longer"]}, "out", append=True)
    rk.convert({"text": ["b", "c"]}, "out", append=True)
    assert not caplog.text
    rk.convert({"text": ["b", "a"]}, "out", append=True)
    assert "version 1 added" in caplog.text


def test_a_table_that_repeats_by_nature_is_no_repeat(caplog):
    for seed in range(3):
        rk.convert({"die": np.random.default_rng(seed).integers(0, 6, 500)}, "out", append=seed > 0)
    assert not caplog.text


def test_a_repair_opens_only_once_it_has_every_version(monkeypatch):
    for version in range(3):
        rk.convert({"id": np.arange(9) + 9 * version}, "out", append=version > 0, text_index=True)
    stage = copies.stage

    def stopping(job, is_begun):
        if job.earlier and job.earlier.manifest.version == 2:
            raise KeyboardInterrupt
        return stage(job, is_begun)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(copies, "stage", stopping)
        rk.repair("out", "copy")
    with pytest.raises(rk.DamagedDatasetError, match="unfinished"):
        rk.open("copy")
    assert folder_bytes(rk.repair("out", "copy", overwrite=True).path) == folder_bytes("out")


def test_opening_makes_no_list_of_classes_for_each_version(monkeypatch):
    for version in range(12):
        names = [f"c{n}" for n in range(120 + version)]
        rk.convert(rk.sources.Arrays({"y": names}, label="y"), "out", append=version > 0)
    made, with_classes = [], manifest.with_classes
    monkeypatch.setattr(manifest, "with_classes", lambda *a: made.append(1) or with_classes(*a))
    assert sorted(rk.concat(rk.open("out").values())["y"])[-3:] == [129, 129, 130]
    assert len(made) == 1  # For the shards in which a class number takes one byte.


@pytest.mark.parametrize("append", [False, True])
def test_the_copies_of_a_record_in_a_view_stay_in_one_split(append):
    part = rk.convert({"id": np.arange(100)}, "part", split="train=1")["train"]
    if append:
        rk.convert({"id": -1 - np.arange(10)}, "out")
    found = homes(rk.convert(rk.concat([part, part]), "out", append=append))
    assert not {*found["train"]} & {*found["eval"]} and 18 <= len(found["eval"]) <= 23


@pytest.mark.parametrize("source", [rk.open, rk.sources.TFRecord])
def test_a_dataset_that_is_converted_again_keeps_its_groups_or_says_so(source, caplog):
    rk.convert(visits(0, [*range(20)] * 2), "first", group_by="patient", split="train=.5,eval=.5")
    rk.convert(source("first"), "out")
    found = homes(rk.convert(visits(50, [*range(20)]), "out", append=True), "patient")
    assert not {*found["train"]} & {*found["eval"]} and not caplog.text
    rk.convert(source("first"), "anew", split="train=.5,eval=.5")
    assert "divided with --group-by patient" in caplog.text


def test_a_test_file_makes_a_test_split():
    rk.convert(numbers("all.csv", range(10)), "out")
    assert homes(rk.convert(numbers("test.csv", [10, 11]), "out", append=True))["test"] == [10, 11]
