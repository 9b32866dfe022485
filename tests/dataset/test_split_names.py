"""Sets that share a word stay apart or stop the conversion, and the parts of one are joined."""

import numpy as np
import pytest

from recordkit.dataset.split_names import splits_of_files, splits_of_tree
from tests.sources.test_layouts import lay_out, members, numbered_parts

UUID = "3f2b8c1e-7a4d-4e9b-b1c2-9d8e7f6a5b4c", "aa10ffe3-0c55-4d2a-8e6f-abcdefabcdef"
PARTS = [
    ["train-00000-of-00002-9a1fc2e07b3d44aa.parquet", "train-00001-of-00002-e07bdd.parquet"],
    [f"train-part-0000{n}-{uuid}-c000.snappy.parquet" for n, uuid in enumerate(UUID)],
    ["train/cats.csv", "train/dogs/more.csv"],
    ["train/fold0.csv", "train/fold1.csv"],
    ["city=Oslo/train.csv", "city=Rome/train.csv"],
    ["train2014.json", "train2017.json"],
    ["2014/train.csv", "2017/train.csv"],
    ["part0/train.csv", "part1/train.csv"],
    ["train.csv", "train_part2.csv.gz", "train_batch_3.csv", "train_part_ab.csv"],
    ["train_a.csv", "train_b.csv"],
    ["a.train.tfrecord-00000-of-00002", "a.train.tfrecord-00001-of-00002"],
    ["train-x7Kq2Zp9.csv", "train-0bW3mmT1.csv.xz"],
    ["trainval.csv"],
]
APART = [
    ["train", "trainval", "val", "test"],
    ["train", "dev", "validation", "test"],
    ["train", "validation_matched", "validation_mismatched"],
    ["train_sft", "train_gen", "test_sft", "test_gen"],
    ["train_sft", "train_gen"],
    ["train", "train_extra", "test_a", "test_b"],
    ["train_r1", "train_r2", "test"],
]
STOPS = [
    ["fold0/train", "fold0/test", "fold1/train", "fold1/test"],
    ["train_fold0", "test_fold0", "train_fold1", "test_fold1"],
    ["split1/train", "split1/test", "split2/train", "split2/test"],
]


@pytest.mark.parametrize("parts", PARTS)
def test_parts_are_joined(parts):
    assert splits_of_files([*parts, "test.csv"]).of == ["train"] * len(parts) + ["test"]
    alone = splits_of_files(parts)
    assert not alone.of and not alone.doubt


@pytest.mark.parametrize(
    "kind", ["csv", "csv in folders", "tfrecord", "hdf5", "npz files", "images"]
)
@pytest.mark.parametrize("names", APART, ids=" ".join)
def test_sets_stay_apart(tmp_path, cli, kind, names):
    parts = numbered_parts(names)
    status, _, said = cli("convert", *lay_out(kind, tmp_path / "in", parts), "-o", tmp_path / "o")
    assert status == 0, said
    assert members(tmp_path / "o") == parts


@pytest.mark.parametrize("kind", ["csv", "tfrecord", "hdf5", "images", "flat images"])
@pytest.mark.parametrize("names", STOPS, ids=" ".join)
def test_folds_stop_the_conversion(tmp_path, cli, kind, names):
    for name in names:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
    words = lay_out(kind, tmp_path / "in", numbered_parts(names))
    status, _, said = cli("convert", *words, "-o", tmp_path / "o")
    assert status == 1 and ("may be folds" in said or "Give one of its folders" in said)


@pytest.mark.parametrize("tops", [("0", "1"), ("en", "de"), ("cv_1", "cv_2")])
def test_splits_in_several_folders_are_doubted(tops):
    paths = [f"{top}/{split}" for top in tops for split in ("train", "test")]
    assert splits_of_files([f"{path}.csv" for path in paths]).doubt
    assert splits_of_tree([f"{path}/{name}/1.png" for path in paths for name in "ab"]).doubt


def test_classes_above_the_splits_are_no_sets():
    names = [f"{digit}/{split}/1.png" for digit in "01" for split in ("train", "test")]
    assert splits_of_tree(names).of == ["train", "test"] * 2


def test_words_that_all_the_sets_have_are_not_in_their_names():
    names = ["train", "dev_matched", "dev_mismatched"]
    assert splits_of_files([f"multinli_1.0_{name}.jsonl" for name in names]).of == names


def test_languages_in_endings_stay_apart():
    assert splits_of_files(["train.en", "train.de"]).of == ["train_en", "train_de"]


def test_arrays_of_sets_stay_apart_and_those_of_folds_stop(tmp_path, cli):
    parts = numbered_parts(["train", "dev", "validation"])
    cli("convert", *lay_out("npz", tmp_path / "a", parts), "-o", tmp_path / "o")
    assert members(tmp_path / "o") == parts
    np.savez(tmp_path / "b.npz", **{f"x_{name}": np.arange(4) for name in STOPS[1]})
    status, _, said = cli("convert", "arrays", tmp_path / "b.npz", "-o", tmp_path / "p")
    assert status == 1 and "may be folds" in said
