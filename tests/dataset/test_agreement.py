"""Appends, given splits and views agree on what fits, and no value changes its meaning."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from recordkit.columns import cast_exactly
from recordkit.schema import NUMBERS
from tests.oracles import folder_bytes


def appended(a, b, folder):
    before = folder_bytes(rk.convert(a, folder, split="train=1", shuffle=False).path)
    try:
        return rk.convert(b, folder, append=True, shuffle=False)["train"]
    except rk.InputError:
        assert folder_bytes(folder) == before
        raise


def as_splits(a, b, folder):
    return rk.concat(rk.convert({"train": a, "test": b}, folder, shuffle=False).values())


def as_unlike_splits(a, b, folder):
    pq.write_table(a, file := folder / "a.parquet")
    return as_splits(rk.sources.Parquet(file), b, folder / "out")


def as_datasets(a, b, folder):
    options = {"split": "train=1", "shuffle": False}
    made = [rk.convert(t, folder / str(n), **options).path for n, t in enumerate([a, b])]
    return as_splits(*map(rk.sources.TFRecord, made), folder / "out")


def as_view(a, b, folder):
    options = {"split": "train=1", "shuffle": False}
    return rk.concat(
        rk.convert(t, folder / str(n), **options)["train"] for n, t in enumerate([a, b])
    )


JOINS = pytest.mark.parametrize("join", [appended, as_splits, as_unlike_splits, as_datasets])


@pytest.mark.parametrize("target", [n for n in NUMBERS if "complex" not in n])
def test_a_cast_is_called_exact_only_where_python_agrees(target):
    edges = [
        s * (2**n + d)
        for n in (0, 7, 8, 11, 24, 31, 53, 62, 63)
        for d in (-1, 0, 1)
        for s in (1, -1)
    ]
    for kind in ("int8", "uint8", "int64", "uint64"):
        values = [n for n in edges if np.iinfo(kind).min <= n <= np.iinfo(kind).max]
        cast, changed = cast_exactly(np.array(values, kind), np.dtype(target))
        assert changed.tolist() == [a != b for a, b in zip(values, cast.tolist(), strict=True)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (pa.array([1], "uint8"), pa.array([0, -1], "int8")),
        (pa.array([1], "int64"), pa.array([0, 2**63], "uint64")),
        (pa.array([0.5], "float64"), pa.array([0, 2**53 + 1], "int64")),
        (
            pa.array([[1], []], pa.list_(pa.uint16())),
            pa.array([[2, 3], [-4]], pa.list_(pa.int16())),
        ),
    ],
)
def test_a_value_that_the_type_cannot_hold_is_refused(tmp_path, old, new):
    with pytest.raises(rk.InputError, match="Record 1 of the source: 'x' holds"):
        appended(pa.table({"x": old}), pa.table({"x": new}), tmp_path)


def named(names, values):
    label, is_list = {"_type": "ClassLabel", "names": names}, isinstance(values[0], list)
    feature = {"_type": "Sequence", "feature": label} if is_list else label
    metadata = {"huggingface": json.dumps({"info": {"features": {"y": feature}}})}
    return pa.table({"y": values}).replace_schema_metadata(metadata)


def names_in(split):
    table = split.to_arrow()
    feature = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]["y"]
    names = feature.get("feature", feature)["names"]
    return [[names[n] if n >= 0 else n for n in np.atleast_1d(v)] for v in table["y"].to_pylist()]


@JOINS
def test_classes_match_by_name_alone_and_in_lists(new_folder, join):
    a, b = ["O", "PER"], ["LOC", "PER", "O"]
    assert names_in(join(named(a, [0, 1]), named(b, [0, 2]), new_folder())) == [
        ["O"], ["PER"], ["LOC"], ["O"]
    ]  # fmt: skip
    lists = join(named(a, [[0], [1, 0]]), named(b, [[2, -100, 0], [1]]), new_folder())
    assert names_in(lists) == [["O"], ["PER", "O"], ["O", -100, "LOC"], ["PER"]]


@pytest.mark.parametrize("values", [[0, 1], [[0], [1, 0]]])
def test_a_view_takes_more_classes_and_refuses_another_order(new_folder, values):
    short, longer = named(["a", "b"], values), named(["a", "b", "c"], values)
    assert names_in(as_view(short, longer, new_folder())) == names_in(
        as_view(longer, longer, new_folder())
    )
    with pytest.raises(rk.InputError, match="one schema"):
        as_view(short, named(["b", "a"], values), new_folder())


@pytest.mark.parametrize(
    ("old", "new", "classes", "last"),
    [
        ([-1, 1], [1], ("-1", "1"), "1"),
        (["V12", "401"], [401], ("401", "V12"), "401"),
        (["1", "2", "3+"], [1], ("1", "2", "3+"), "1"),
        ([0, 1], [3], ("0", "1", "2", "3"), "3"),
    ],
)
@pytest.mark.parametrize("label", [None, "y"])
def test_numbers_join_the_classes_of_that_name(tmp_path, old, new, classes, last, label):
    sources = rk.sources.Arrays({"y": old}, label="y"), rk.sources.Arrays({"y": new}, label=label)
    split = appended(*sources, tmp_path)
    assert (split.schema["y"].classes, classes[split[-1]["y"]]) == (classes, last)


def test_a_number_that_may_be_a_name_or_a_place_is_refused(tmp_path):
    with pytest.raises(rk.InputError, match="0 may be the name of a new class"):
        appended(rk.sources.Arrays({"y": ["1", "2", "3+"]}, label="y"), {"y": [0]}, tmp_path)


@pytest.mark.parametrize(
    ("new", "values"), [(["3+"], ["1", "3+"]), (["01"], ["1", "01"]), ([2], [1, 2])]
)
def test_categories_become_text_only_when_a_new_one_needs_it(tmp_path, new, values):
    split = appended(*(pd.DataFrame({"y": pd.Categorical(v)}) for v in ([1], new)), tmp_path)
    assert split.to_pandas()["y"].tolist() == values
    assert rk.open(tmp_path, version=1)["train"].to_pandas()["y"].tolist() == [1]


STRUCTS = (
    [{"a": 1}, {"a": 2}],
    [{"a": 1}, None],
    [{"a": 1}, {"a": None}],
    [{"a": 1}, {"a": None}, None],
)
LISTS = (
    [[1.0], [2.0, 3.0]],
    [[1.0, None], [2.0, 3.0]],
    [[1.0, 2.0], [3.0, 4.0]],
    [[None], [1.0, 2.0], None],
)


@pytest.mark.slow
@JOINS
@pytest.mark.parametrize("forms", [STRUCTS, LISTS])
def test_nulls_come_back_where_they_were_or_an_append_is_refused(new_folder, join, forms):
    for (m, a), (n, b) in product(enumerate(forms), repeat=2):
        try:
            found = join(pa.table({"v": a}), pa.table({"v": b}), new_folder())
        except rk.InputError:
            assert join is appended and m not in (n, 3), (a, b)
        else:
            assert found.to_arrow()["v"].to_pylist() == a + b


def test_sources_in_a_dict_are_not_built_again(tmp_path):
    class Codes(rk.sources.Csv):
        def __init__(self, name):
            super().__init__(tmp_path.glob(f"{name}.csv"), header=True)

    class Shifted(rk.sources.Binary):
        def __init__(self, name, by):
            super().__init__(tmp_path / f"{name}.csv", layout="n:uint8")
            self.by = by

        def take(self, rows):
            return {"n": np.full(len(rows), self.by, np.uint8)}

    (tmp_path / "a.csv").write_text("code\n12\n")
    (tmp_path / "b.csv").write_text("code\nA1\n")
    assert as_splits(Codes("a"), Codes("b"), tmp_path / "x")["code"].tolist() == ["12", "A1"]
    assert (
        as_splits(Shifted("a", 1), Shifted("b", 2), tmp_path / "y")["n"].tolist()
        == [1] * 8 + [2] * 8
    )


@pytest.mark.parametrize("schema", [None, "x:int64[?,2]"])
def test_a_loader_s_lists_convert_again(tmp_path, schema):
    rows = [[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]]
    options = {"split": "train=1", "shuffle": False}
    first = rk.convert(rk.sources.Records({"x": r} for r in rows), tmp_path / "a", **options)
    batches = rk.sources.Records(
        rk.Loader(first["train"], 2), schema=schema, batched=not schema or None
    )
    assert [
        r["x"].tolist() for r in rk.convert(batches, tmp_path / "b", **options)["train"]
    ] == rows


def test_a_loader_s_gaps_and_padding_are_not_taken_for_values(tmp_path):
    options = {"split": "train=1", "shuffle": False}
    first = rk.convert(pa.table({"age": [1, None, 3]}), tmp_path / "a", **options)["train"]
    batches = rk.sources.Records(rk.Loader(first, 2, remainder="pad"), batched=True)
    assert [r["age"] for r in rk.convert(batches, tmp_path / "b", **options)["train"]] == [
        1,
        None,
        3,
    ]
