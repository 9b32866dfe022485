"""A label of -1 is missing where a whole split has no other, and then moves no class."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import recordkit as rk


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_csv(name, labels):
    Path(f"{name}.csv").write_text("label\n" + "".join(f"{n}\n" for n in labels))
    return rk.sources.Csv(f"{name}.csv", label="label", header=True)


def as_lines(name, labels):
    Path(f"{name}.jsonl").write_text("".join(json.dumps({"label": n}) + "\n" for n in labels))
    return rk.sources.Jsonl(f"{name}.jsonl", label="label")


def as_arrays(name, labels):
    return rk.sources.Arrays({"label": np.array(labels)}, label="label")


def as_list(name, labels):
    for number in range(len(labels)):
        Image.new("L", (4, 4), number + ord(name[1])).save(f"{name}{number}.png")
    Path(f"{name}.txt").write_text("".join(f"{name}{i}.png {n}\n" for i, n in enumerate(labels)))
    return rk.sources.Images(f"{name}.txt")


SOURCES = pytest.mark.parametrize("source", [as_csv, as_lines, as_arrays, as_list])


def convert(source, parts, **options):
    given = {name: source(f"{name}{len(options)}", labels) for name, labels in parts.items()}
    dataset = rk.convert(given, "out", shuffle=False, **options)
    return dataset.schema["label"].classes, {n: s["label"].tolist() for n, s in dataset.items()}


@SOURCES
def test_hidden_labels_are_missing_and_an_append_follows(source):
    assert convert(source, {"train": [0, 3, 1], "test": [-1, -1]}) == (
        ("0", "1", "2", "3"),
        {"train": [0, 3, 1], "test": [None, None]},
    )
    classes, found = convert(source, {"train": [-1, 4]}, append=True)
    assert (len(classes), found["train"][3:]) == (5, [None, 4])


@SOURCES
def test_among_other_labels_it_is_a_class_and_an_append_follows(source, caplog):
    caplog.set_level("INFO", "recordkit")
    assert convert(source, {"train": [-1, 1], "test": [1, -1]})[0] == ("-1", "1")
    assert "-1 is a class of 'label'" in caplog.text
    assert convert(source, {"test": [-1, -1]}, append=True)[1]["test"] == [1, 0, 0, 0]


@pytest.mark.parametrize("test", [{"label": [-1, -1]}, as_arrays("", [-1, -1])])
def test_named_classes_keep_their_order(test):
    train = pd.DataFrame({"label": pd.Categorical(["a", "z"], ["z", "m", "a"])})
    dataset = rk.convert(
        {"train": train, "val": {"label": [2]}, "test": test}, "out", shuffle=False
    )
    assert dataset.schema["label"].classes == ("z", "m", "a")
    assert [split["label"].tolist() for split in dataset.values()] == [[2, 0], [2], [None, None]]


def test_where_it_is_both_there_is_a_warning():
    with pytest.raises(rk.InputError, match="Elsewhere -1 is a class"):
        convert(as_arrays, {"train": [-1, 1], "test": [-1]}, strict=True)


def test_a_dataset_with_no_gaps_refuses_hidden_labels():
    convert(as_arrays, {"train": [0, 1]})
    with pytest.raises(rk.InputError, match="is -1 in all the new records of test"):
        rk.convert({"test": {"label": [-1, -1]}}, "out", append=True)


def test_a_dataset_s_own_class_stays_one_in_a_copy():
    train = rk.convert(as_arrays("", [-1, 1]), "first", split="train=1", shuffle=False)["train"]
    assert rk.convert({"train": train[1:], "test": train[:1]}, "out")["test"][0] == {"label": 0}
