import pickle

import h5py
import numpy as np
import pytest

import recordkit as rk

WHOLE = {"split": "train=1", "shuffle": False}


def write(path, datasets):
    with h5py.File(path, "w") as opened:
        opened.update(datasets)
    return path


def converted(tmp_path, files, options=WHOLE, **reading):
    source = rk.sources.Hdf5(files, **reading)
    return rk.convert(source, tmp_path / "out", overwrite=True, strict=True, **options)


def values(split, *names):
    return [tuple(np.asarray(record[name]).tolist() for name in names) for record in split]


@pytest.mark.parametrize("inner", [None, "data"])
def test_files_with_different_datasets_lie_side_by_side(tmp_path, inner):
    parts = {"train_{}_1": [0, 1], "train_{}_2": [2, 3, 4], "valid_{}": [5], "test_{}": [6]}
    for name, rows in parts.items():
        write(tmp_path / f"{name.format('x')}.h5", {inner or "x": np.array(rows) * 10})
        write(tmp_path / f"{name.format('y')}.h5", {inner or "y": np.reshape(rows, (-1, 1, 1, 1))})
    dataset = converted(tmp_path, tmp_path / "*.h5", {"shuffle": False}, label="y")
    assert {name: values(split, "x", "y") for name, split in dataset.items()} == {
        "train": [(10 * n, n) for n in range(5)],
        "val": [(50, 5)],
        "test": [(60, 6)],
    }


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"x0": {"x": [1]}, "x1": {"x": [2]}, "y0": {"y": [1]}, "y2": {"y": [2]}}, "pair up"),
        ({"x0": {"x": [1, 2]}, "x1": {"x": [3]}, "y0": {"y": [1]}, "y1": {"y": [2, 3]}}, "pair up"),
        ({"x": {"x": [1, 2]}, "y10": {"y": [1]}, "y2": {"y": [2]}}, "pair up"),
        ({"part1": {"images": [1]}, "part2": {"imgs": [2]}}, "is not there"),
        ({"x": {"x": [1, 2]}, "y": {"y": [1]}}, "x has 2, y has 1"),
        ({"a": {"x": [1], "y": [1]}, "b": {"x": [2]}}, "is not there"),
    ],
)
def test_files_that_do_not_match_are_refused(tmp_path, files, said):
    with pytest.raises(rk.InputError, match=said):
        rk.sources.Hdf5([write(tmp_path / f"{n}.h5", each) for n, each in files.items()])


def test_each_group_is_a_record_whatever_its_size(tmp_path):
    random = np.random.default_rng(0)
    samples = {
        f"s{n}": {
            "image": random.integers(0, 255, (3 + n, 9 - n, 3), "u1"),
            "mask": random.integers(0, 999, (3 + n, 9 - n), "u2"),
            "more/boxes": random.random((n, 4)).astype(">f4"),
            "pose": random.random((2, 3)),
            "text": "é" * n,
            "y": n % 2,
        }
        | ({"age": np.float32(n)} if n else {})
        for n in range(3)
    }
    file = write(tmp_path / "a.h5", {f"{g}/{m}": v for g in samples for m, v in samples[g].items()})
    source = rk.sources.Hdf5(file, label="y")
    split = rk.convert(pickle.loads(pickle.dumps(source)), tmp_path / "out", **WHOLE)["train"]
    assert [record["name"] for record in split] == [*samples] and split[0]["age"] is None
    for record in split:
        for member, value in samples[record["name"]].items():
            found = record[member.replace("/", ".")]
            assert np.array_equal(np.squeeze(found), np.squeeze(value)), member
    assert split.schema["age"].dtype == "float32" and split.schema["y"].classes == ("0", "1")


@pytest.mark.parametrize("names", ["train/s0 train/s1 test/s0", "d/train/7 d/train/10 d/test/a1"])
def test_groups_of_samples_give_splits(tmp_path, names):
    names = names.split()
    file = write(tmp_path / "a.h5", {f"{name}/x": [n, n] for n, name in enumerate(names)})
    dataset = converted(tmp_path, file, {"shuffle": False})
    assert values(dataset["train"], "name", "x") == [(names[0], [0, 0]), (names[1], [1, 1])]
    assert values(dataset["test"], "name", "x") == [(names[2], [2, 2])]


def test_a_last_file_may_hold_one_sample(tmp_path):
    write(tmp_path / "a.h5", {"s0/x": [0, 0], "s1/x": [1, 1]})
    write(tmp_path / "b.h5", {"s2/x": [2, 2]})
    assert values(converted(tmp_path, tmp_path / "*.h5")["train"], "x") == [
        ([n, n],) for n in range(3)
    ]


def test_one_group_is_a_sample_if_fields_names_what_is_in_it(tmp_path):
    file = write(tmp_path / "a.h5", {"s0/x": [4, 5]})
    assert values(converted(tmp_path, file, fields="x")["train"], "x") == [([4, 5],)]
    assert values(converted(tmp_path, file)["train"], "s0.x") == [(4,), (5,)]


@pytest.mark.parametrize("groups", ["ann bob cy", "fold0 fold1", "left right"])
def test_two_likely_readings_are_settled_by_fields(tmp_path, groups):
    file = write(tmp_path / "a.h5", {f"{group}/x": np.ones((5, 2)) for group in groups.split()})
    with pytest.raises(rk.InputError, match="--fields x"):
        converted(tmp_path, file)
    assert len(converted(tmp_path, file, fields="x")["train"]) == len(groups.split())
    assert len(converted(tmp_path, file, fields="*")["train"]) == 5


def test_groups_beside_a_dataset_of_their_length_are_fields(tmp_path):
    file = write(tmp_path / "a.h5", {"eye0/x": [1, 2, 3], "eye1/x": [4, 5, 6], "y": [0, 1, 0]})
    assert [*converted(tmp_path, file).schema] == ["eye0.x", "eye1.x", "y"]


def test_every_dataset_is_in_a_field_or_in_the_account(tmp_path):
    file = write(tmp_path / "a.h5", {"s0/x": 1, "s0/z": 1, "s1/z": 2, "classes": ["a"]})
    with h5py.File(file, "a") as opened:
        opened["s1/x"], opened["far"] = opened["s0/x"], h5py.ExternalLink("b.h5", "/")
    with pytest.raises(rk.InputError, match="outside the samples' groups: classes"):
        converted(tmp_path, file)
    assert values(converted(tmp_path, file, drop="classes,z")["train"], "x") == [(1,), (1,)]
    account = rk.sources.Hdf5(file, drop="classes,z")._traits.account
    left = {each.unit: each.count for each in account.left_out}
    assert (account.used["dataset"], left["dataset"], left["link"]) == (2, 3, 1)


def test_samples_that_no_field_can_hold_are_named(tmp_path):
    file = write(tmp_path / "a.h5", {"s0/x": np.ones((2, 2)), "s1/x": np.ones((2, 3))})
    with pytest.raises(rk.InputError, match=r"'/s1/x' has the shape \(2, 3\).*--drop x"):
        rk.sources.Hdf5(file)


def test_a_dataset_for_each_sample_is_warned_of(tmp_path):
    file = write(tmp_path / "a.h5", {f"image_{n}": np.ones((4, 4)) for n in range(8)})
    with pytest.raises(rk.InputError, match="may each be one sample"):
        converted(tmp_path, file)


@pytest.mark.slow
def test_groups_may_hold_more_datasets_than_there_can_be_fields(tmp_path):
    file = write(tmp_path / "a.h5", {f"{n}/{m}": n for n in range(5001) for m in "xy"})
    assert rk.sources.Hdf5(file).take(np.arange(5001))["y"].tolist() == [*range(5001)]
