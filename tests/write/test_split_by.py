"""`--split-by`: splits that stay put."""

import datetime
import json
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from tests.crossed.model import hashed_split

SHARES = {"train": 0.6, "eval": 0.25, "test": 0.15}


def homes(dataset, name="n"):
    return {key: split for split, records in dataset.items() for key in records[name].tolist()}


def numbered(values, start=0):
    return pa.table({"key": values, "n": range(start, start + len(values))})


def _in_any_form(rng, keys, path):
    table = pa.table({"key": keys, "n": keys})
    form = rng.choice(["csv", "label", "jsonl", "parquet", "int32", "float64", "string"])
    if form in ("csv", "label"):
        path.write_text("key,n\n" + "".join(f"{key},{key}\n" for key in keys))
        return rk.sources.Csv(path, label="key" if form == "label" else None)
    if form == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
        return rk.sources.Jsonl(path)
    if form == "parquet":
        pq.write_table(table, path)
        return rk.sources.Parquet(path)
    return table.set_column(0, "key", table["key"].cast(form))


@pytest.mark.parametrize("seed", range(5))
def test_no_key_moves_as_a_table_grows_is_reordered_and_changes_its_form(tmp_path, seed):
    rng, seen = random.Random(seed), {}
    every = rng.sample(range(-500, 10**6), 200)
    for step in range(1, 6):
        keys = rng.sample(every[: 40 * step], 40 * step - 3)
        shares = dict(rng.sample([*SHARES.items()], 3))
        source = _in_any_form(rng, keys, tmp_path / f"table{step}")
        options = {"split": shares, "seed": seed, "shuffle": rng.random() < 0.5}
        now = homes(rk.convert(source, tmp_path / f"d{step}", split_by="hash:key", **options))
        assert {key: seen.setdefault(key, split) for key, split in now.items()} == now
        assert now == {key: hashed_split(key, seed, SHARES) for key in keys}


def test_dates_and_decimals_hash_as_their_text(tmp_path):
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(n) for n in range(40)]
    for name, keys in ("days", days), ("decimals", [Decimal(f"{n}.00") for n in range(40)]):
        dataset = rk.convert(numbered(keys), tmp_path / name, split=SHARES, split_by="hash:key")
        texts = [str(key).removesuffix(".00") for key in keys]
        assert homes(dataset) == {n: hashed_split(t, 0, SHARES) for n, t in enumerate(texts)}


def test_an_append_takes_over_the_hash_even_after_a_repair(tmp_path):
    first = {"split": "train=rest,eval=25%,test=15%", "seed": 7, "split_by": "hash:key"}
    rk.convert(numbered(range(50)), tmp_path / "a", **first)
    rk.repair(tmp_path / "a", path := tmp_path / "b")
    more = numbered(range(50, 99), 50)
    for wrong, text in (
        ({"seed": 8}, "--seed 7, which --seed 8"),
        ({"split": "train=0.5,eval=0.5"}, "which --split train=0.5,eval=0.5"),
        ({"split_by": "hash:n"}, "which --split-by hash:n"),
        ({"group_by": "key"}, "which --group-by"),
    ):
        with pytest.raises(rk.InputError, match=text):
            rk.convert(more, path, append=True, **wrong)
    with pytest.raises(rk.InputError, match="given for eval"):
        rk.convert({"eval": more}, path, append=True)
    rk.convert(more, path, append=True)
    dataset = rk.convert(numbered([99], 99), path, append=True, split=SHARES, seed=7)
    assert homes(dataset) == {n: hashed_split(n, 7, SHARES) for n in range(100)}


def test_a_publishers_test_split_stays_apart(tmp_path):
    def parts(at):
        return {"train": numbered(range(at, at + 30), at), "test": numbered([at + 30], at + 30)}

    with pytest.raises(rk.InputError, match="pass --split too"):
        rk.convert(parts(0), tmp_path, split_by="hash:key")
    rk.convert(
        parts(0), tmp_path, split_by="hash:key", split=(shares := {"train": 0.5, "eval": 0.5})
    )
    right = {n: hashed_split(n, 0, shares) for n in range(62)} | {30: "test", 61: "test"}
    assert homes(rk.convert(parts(31), tmp_path, append=True)) == right


def test_an_empty_split_is_named_and_a_random_dataset_takes_no_hash(tmp_path):
    with pytest.raises(rk.InputError, match="puts no record in"):
        rk.convert(numbered([1, 1]), tmp_path / "a", split_by="hash:key", strict=True)
    rk.convert(numbered([1, 2]), tmp_path / "b")
    with pytest.raises(rk.InputError, match="made without --split-by"):
        rk.convert(numbered([3]), tmp_path / "b", split_by="hash:key", append=True)


@pytest.mark.parametrize(
    "times",
    [
        [-1.5, 2, 9, 10],
        ["2", "9", "10", "11"],
        ["2023-12", "2024/2/1", "2024-2-1 9:30", "2024-10-01"],
        [
            "2024-01-01T12:00+09:00",
            "2024-01-01 04:00 UTC",
            "2024-01-01T05:00Z",
            "2024-01-01 01:00 -0500",
        ],
        [datetime.datetime(2024, 1, 1, hour, tzinfo=datetime.UTC) for hour in range(4)],
    ],
)
def test_the_earliest_go_first(tmp_path, times):
    table = numbered(times).take([2, 0, 3, 1])
    dataset = rk.convert(table, tmp_path, split="a=1,b=1,c=1,d=1", split_by="time:key")
    assert homes(dataset) == dict(enumerate("abcd"))


def test_equal_times_stay_together_and_an_append_keeps_the_periods(tmp_path):
    rk.convert(numbered([1, 2, 2, 2, 5, 5, 8]), tmp_path, split="a=2,b=3,c=2", split_by="time:key")
    dataset = rk.convert(numbered([0, 1, 2, 4, 5, 99], 7), tmp_path, append=True)
    held = {name: sorted(split["key"].tolist()) for name, split in dataset.items()}
    assert held == {"a": [0, 1, 1], "b": [2, 2, 2, 2, 4], "c": [5, 5, 5, 8, 99]}


def test_a_column_names_the_splits(tmp_path, caplog):
    table = pa.table({"usage": ["test", "train", "validation", "train"], "n": range(4)})
    rk.convert(table, tmp_path, split_by="value:usage", strict=True)
    dataset = rk.convert(pa.table({"usage": ["val", "extra"], "n": [4, 5]}), tmp_path, append=True)
    right = ["test", "train", "validation", "train", "validation", "extra"]
    assert homes(dataset) == dict(enumerate(right))
    rk.convert(table, tmp_path / "unused")
    assert "pass --split-by value:usage" in caplog.text


@pytest.mark.parametrize(
    ("keys", "options", "text"),
    [
        ([1, None], "hash", "record 1 .* is missing"),
        ([1.0, np.nan], "hash", "record 1 .* is missing"),
        (["a", ""], "hash", "record 1 .* is missing"),
        ([1.0, 0.1], "hash", "0.1, a float"),
        (np.float32([1, 2**25]), "hash", "may have been rounded"),
        ([[1, 2], [3, 4]], "hash", "one number or text"),
        ([datetime.datetime(2024, 1, 1)] * 2, "hash", "change with its unit"),
        ([1.0, np.nan], "time", "record 1 .* is missing"),
        ([1, 1], "time", "1 different time"),
        (["01/02/2024", "02/01/2024"], "time", "'01/02/2024', which is no date"),
        (["2024-01-01", "2024-13-01"], "time", "'2024-13-01', which is no date"),
        (["2024-01-01", "2024-01-02T00:00Z"], "time", "time zone"),
        (["train", None], "value", "record 1 .* is missing"),
        (["train", "../up"], "value", "cannot be called '../up'"),
        (["train", "Train"], "value", "letter case"),
        (range(101), "value", "hash:key"),
        ([1, 2], "random", "Write hash:FIELD"),
        ([1, 2], {"split_by": "hash:other"}, "no field 'other'"),
        ([1, 2], {"split_by": "hash:key", "split": "eval=1,train=rest"}, "as fractions"),
        ([1, 2], {"split_by": "value:key", "split": "train=1"}, "Leave out --split"),
        ([1, 2], {"split_by": "time:key", "stratify": "n"}, "not both"),
        (
            [1, 2],
            {"split_by": "time:key", "split": "eval=1,train=rest", "strict": True},
            "train first",
        ),
    ],
)
def test_what_cannot_be_placed_is_refused(tmp_path, keys, options, text):
    options = {"split_by": f"{options}:key"} if isinstance(options, str) else options
    with pytest.raises(rk.InputError, match=text):
        rk.convert(numbered(keys), tmp_path, **options)
