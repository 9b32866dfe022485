"""`--classes` and `--column NAME:category`."""

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import recordkit as rk

WHOLE = {"split": "train=1", "shuffle": False}


def stored(dataset, name="c"):
    return dataset.schema[name].classes, dataset["train"][name].tolist()


@pytest.mark.parametrize(
    ("values", "classes", "numbers"),
    [
        (["a", "b", "a"], ["z", "b", "a"], [2, 1, 2]),
        (["a", "", None], ["z", "a"], [1, None, None]),
        (pa.array(["a", "b"]).dictionary_encode(), ["b", "z", "a"], [2, 0]),
        ([5, 1, None], [5, 3, 1], [0, 2, None]),
        ([1.0, 0.5, np.nan], ["0.5", "1.0"], [1, 0, None]),
        ([True, False], ["True", "False"], [0, 1]),
    ],
)
def test_values_take_the_number_of_their_class(tmp_path, values, classes, numbers):
    dataset = rk.convert(pa.table({"c": values}), tmp_path, classes={"c": classes}, **WHOLE)
    assert stored(dataset) == (tuple(map(str, classes)), numbers)


def test_lists_are_numbered_and_nameless_numbers_stay(tmp_path):
    table = pa.table({"c": [["b", None], [], ["a"]]})
    dataset = rk.convert(table, tmp_path / "a", classes={"c": ["z", "a", "b"]}, **WHOLE)
    assert [row.tolist() for row in dataset["train"]["c"]] == [[2, 0], [], [1]]
    schema = rk.Schema({"c": rk.Field("int32", [None], classes=["a", "b"])})
    source = rk.sources.Records([{"c": [0, -100, 1]}], schema=schema)
    dataset = rk.convert(source, tmp_path / "b", classes={"c": ["b", "a"]})
    assert dataset["train"][0]["c"].tolist() == [1, -100, 0]


def test_image_folders(tmp_path):
    for name in "cat", "dog", "emu":
        (tmp_path / "in" / name).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / "in" / name / "1.png")
    source, classes = rk.sources.Images(tmp_path / "in"), {"label": ["dog", "ant", "cat"]}
    with pytest.raises(rk.InputError, match="'label' is 'emu'"):
        rk.convert(source, tmp_path / "out", classes=classes)
    dataset = rk.convert(source, tmp_path / "out", classes=classes, on_error="skip", **WHOLE)
    assert stored(dataset, "label") == (("dog", "ant", "cat"), [2, 0])


def test_an_append_adds_a_class_only_when_told_to(tmp_path):
    rk.convert({"c": np.array(["a"])}, tmp_path / "first", classes={"c": ["b", "a"]})
    rk.repair(tmp_path / "first", path := tmp_path / "copy")
    more, adding = {"c": np.array(["new", "b"])}, {"append": True, "shuffle": False}
    with pytest.raises(rk.InputError, match="'c' is 'new'"):
        rk.convert(more, path, **adding)
    with pytest.raises(rk.InputError, match="--classes c contradicts"):
        rk.convert(more, path, classes={"c": ["a", "b", "new"]}, **adding)
    skipped = rk.convert(more, path, on_error="skip", stratify="c", **adding)
    assert stored(skipped) == (("b", "a"), [1, 0])
    grown = rk.convert(more, path, classes={"c": ["b", "a", "new"]}, **adding)
    assert stored(grown) == (("b", "a", "new"), [1, 0, 2, 0])


@pytest.mark.parametrize(
    ("classes", "text"),
    [
        ({"c": "ab"}, "a list for each field"),
        ({"c": {"a", "b"}}, "a list for each field"),
        ({"c": []}, "1 to"),
        ({"c": ["a", "a"]}, "'a' twice"),
        ({"d": ["a"]}, "no field 'd'"),
        ({"c": ["a", "b"]}, "'c' is '1', which is not among"),
    ],
)
def test_wrong_classes_are_refused(tmp_path, classes, text):
    with pytest.raises(rk.InputError, match=text):
        rk.convert({"c": np.array([1])}, tmp_path, classes=classes)


def test_a_category_is_read_as_text_in_an_append_too(tmp_path):
    (first := tmp_path / "a.csv").write_text("c,zip,x\nred,10,1\n,9,2\nblue,10,3\n")
    (later := tmp_path / "b.csv").write_text("c,zip,x\n1,007,4\n,9,5\n")
    source = rk.sources.Csv(first, columns={"c": "category", "zip": "category"})
    rk.convert(source, tmp_path / "out", strict=True, **WHOLE)
    dataset = rk.convert(rk.sources.Csv(later), tmp_path / "out", append=True, shuffle=False)
    assert stored(dataset) == (("blue", "red", "1"), [1, None, 0, 2, None])
    assert stored(dataset, "zip") == (("9", "10", "007"), [1, 0, 1, 2, 0])
    with pytest.raises(rk.InputError, match="is a category"):
        len(rk.sources.Csv(first, columns={"zip": "category"}, features="zip,x"))
