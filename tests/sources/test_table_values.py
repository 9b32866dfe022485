"""What pandas, Spark and Hugging Face write keeps its values, or is refused by name."""

import itertools
import json
import math
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from recordkit.sources.arrow import json_lines
from recordkit.sources.source import digest

WHOLE = {"split": "train=1", "shuffle": False}


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    return pytest.importorskip("datasets")


def converted(source, folder):
    return rk.convert(source, folder / "out", **WHOLE)["train"].to_arrow()


def write_int96(path, **columns):
    table = pa.table(columns)
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)


@pytest.mark.parametrize(("last", "unit"), [(2200, "ns"), (9999, "us"), (1, "us")])
def test_one_far_date_gives_all_int96_files_microseconds(tmp_path, last, unit):
    dates = [datetime(2024, 5, 1, 1, 2, 3, 4), datetime(last, 12, 31)]
    for number, date in enumerate(dates):
        write_int96(tmp_path / f"{number}.parquet", at=[{"all": [date, None]}])
    found = converted(rk.sources.Parquet(tmp_path), tmp_path).flatten()["at.all"]
    assert found.type.value_type.unit == unit
    assert found.to_pylist() == [[date, None] for date in dates]


def test_far_dates_beside_nanoseconds_are_refused(tmp_path):
    write_int96(
        tmp_path / "a.parquet", end=[datetime(9999, 1, 1)], at=pa.array([1], "timestamp[ns]")
    )
    with pytest.raises(rk.InputError, match=r"'at' has nanoseconds, and 'end'"):
        len(rk.sources.Parquet(tmp_path))
    assert converted(rk.sources.Parquet(tmp_path, drop="end"), tmp_path)["at"][0].value == 1


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
def test_a_tensor_keeps_its_shape_and_order_of_axes(tmp_path, order):
    stored = np.arange(72).reshape(3, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=order)
    cells = pa.array([None, *stored.reshape(3, -1).tolist()], kind.storage_type)
    found = converted(pa.table({"x": pa.ExtensionArray.from_storage(kind, cells)}), tmp_path)
    assert found["x"].to_pylist() == [None, *(each.transpose(order).tolist() for each in stored)]


@pytest.mark.parametrize("order", [*itertools.permutations(range(3))])
def test_parts_from_pandas_differ_by_gaps_and_indexes(tmp_path, cli, order):
    frames = [
        pd.DataFrame({"n": [2**60 + 1, 2], "text": ["a", "b"]}),
        pd.DataFrame({"n": [3, None], "text": [np.nan, np.nan]}),
        pd.DataFrame({"n": [4, 5, 6], "text": [*"cde"]}, index=[7, 1, 2]),
    ]
    for number, place in enumerate(order):
        frames[place].to_parquet(tmp_path / f"{number}.parquet")
    words = "--split", "train=1", "--no-shuffle", "-o", tmp_path / "out"
    status, out, errors = cli("convert", "parquet", tmp_path, *words)
    assert status == 0 and "pandas index that only some files have" in out + errors
    found = rk.open(tmp_path / "out")["train"].to_arrow()
    numbers, texts = [[2**60 + 1, 2], [3, None], [4, 5, 6]], [[*"ab"], [None, None], [*"cde"]]
    assert found.to_pydict() == {
        "n": [n for place in order for n in numbers[place]],
        "text": [text for place in order for text in texts[place]],
    }


def test_fractions_beside_whole_numbers_are_another_type(tmp_path):
    for name, values in {"a": [1], "b": [0.5]}.items():
        pq.write_table(pa.table({"n": values}), tmp_path / f"{name}.parquet")
    with pytest.raises(rk.InputError, match="'n' is double, and in"):
        len(rk.sources.Parquet(tmp_path))


@pytest.mark.parametrize("block", [1, 1000])
@pytest.mark.parametrize("value", ["a", True, ["a"], {"k": "a"}, [{"k": 1}], 2])
def test_nan_is_missing_among_all_but_numbers(tmp_path, monkeypatch, block, value):
    monkeypatch.setattr(json_lines, "_FIRST_BLOCK", block)
    monkeypatch.setattr(json_lines, "_BLOCK", block)
    values = [math.nan, math.nan, value, math.nan]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"x": x}) for x in values))
    found = converted(rk.sources.Jsonl(tmp_path / "a.jsonl"), tmp_path)["x"].to_pylist()
    assert repr(found) == repr([*map(float, values)] if value == 2 else [None, None, value, None])


def test_text_after_nan_and_a_number_is_a_bad_line(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "_FIRST_BLOCK", 1)
    (tmp_path / "a.jsonl").write_text('{"x": NaN}\n{"x": 1}\n{"x": "a"}\n')
    with pytest.raises(rk.InputError, match="line 3: 'x' is text"):
        len(rk.sources.Jsonl(tmp_path / "a.jsonl"))


def test_the_summary_has_blank_lines_empty_files_and_dropped_columns(tmp_path, cli):
    (tmp_path / "a.jsonl").write_text('{"x": 1, "y": 2}\n\n \n{"x": 3, "y": 4}\n')
    (tmp_path / "b.jsonl").write_text("")
    words = "--drop", "y", "--split", "train=1", "--strict", "-o", tmp_path / "out"
    status, *said = cli("convert", "jsonl", tmp_path, *words)
    assert status == 0
    for line in ("2 blank lines", "1 file with no rows", "1 column by --fields or --drop: y"):
        assert line in "".join(said)


def test_a_list_of_labels_has_classes_that_the_manifest_keeps_as_a_note(tmp_path, cli):
    def tagged(names, *rows):
        schema = rk.Schema({"tags": rk.Field("int64", (None,), classes=names)})
        return rk.sources.Records([{"tags": row} for row in rows], schema=schema)

    rk.convert(tagged(["O", "B"], ["B", "O"], [-100, 1, 7]), tmp_path / "a", **WHOLE)
    dataset = rk.convert(tagged(["I", "O"], [0, 1]), tmp_path / "a", append=True)
    assert dataset.schema["tags"].classes == ("O", "B", "I")
    assert [row["tags"].tolist() for row in dataset["train"]] == [[1, 0], [-100, 1, 7], [2, 0]]
    manifest = json.loads((tmp_path / "a" / "manifest.json").read_text())
    assert manifest["notes"] == {"tags": {"names": ["O", "B", "I"]}}
    assert "classes" not in manifest["schema"]["tags"] and not manifest["versions"][1]["classes"]
    assert digest(dataset.schema) == digest(rk.Schema.parse("tags:int64[?]"))
    assert cli("verify", tmp_path / "a")[0] == 0
    assert cli("report", tmp_path / "a", "-o", tmp_path / "a.html")[0] == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
class TestHuggingFace:
    def test_a_saved_folder_keeps_its_splits_classes_and_order(self, datasets, tmp_path, cli):
        rows = datasets.Dataset.from_dict({"y": [*"abca"], "x": [[[1, 2]], [[3, 4]]] * 2})
        rows = rows.class_encode_column("y").cast_column("x", datasets.Array2D((1, 2), "int32"))
        both = datasets.DatasetDict(train=rows, held_out=rows.select([2, 0]))
        both.save_to_disk(tmp_path / "saved", num_shards={"train": 2})
        dataset = rk.convert(rk.sources.Parquet(tmp_path / "saved"), tmp_path / "a", shuffle=False)
        assert dataset.schema["y"].classes == ("a", "b", "c")
        assert str(dataset.schema["x"]) == "int32[1,2]"
        for name, split in both.items():
            assert dataset[name].to_arrow().to_pylist() == list(split)
        assert len(rk.sources.Parquet(tmp_path / "saved" / "held_out")) == 2
        status, _, errors = cli("convert", "jsonl", tmp_path / "saved", "-o", tmp_path / "b")
        assert status == 1 and "convert parquet" in errors
        file = next((tmp_path / "saved" / "train").glob("*.arrow"))
        file.write_bytes(file.read_bytes()[:-20])
        with pytest.raises(rk.InputError, match="not a whole Arrow file"):
            len(rk.sources.Parquet(tmp_path / "saved"))

    def test_a_choice_of_columns_holds_and_a_transform_is_refused(self, datasets, tmp_path):
        rows = datasets.Dataset.from_dict({"x": [1], "y": [2]})
        assert converted(rows.with_format("numpy", columns=["y"]), tmp_path).to_pydict() == {
            "y": [2]
        }
        with pytest.raises(rk.InputError, match="with_transform"):
            rk.convert(rows.with_transform(dict), tmp_path / "b")

    def test_audio_given_as_paths_is_stored(self, datasets, tmp_path):
        (path := tmp_path / "a.wav").write_bytes(b"RIFF")
        audio = datasets.Audio(decode=False)
        rows = datasets.Dataset.from_dict({"one": [str(path)] * 20, "all": [[str(path)]] * 20})
        rows = rows.cast_column("one", audio).cast_column("all", datasets.List(audio))
        cell = {"bytes": b"RIFF", "path": str(path)}
        assert converted(rows, tmp_path).to_pylist() == [{"one": cell, "all": [cell]}] * 20
        path.unlink()
        with pytest.raises(rk.InputError, match=r"'one.bytes' has only the path"):
            rk.convert(rows, tmp_path / "b")

    @pytest.mark.parametrize("readme", [None, "# Mine\n"])
    def test_an_export_opens_with_its_splits(self, datasets, tmp_path, cli, readme):
        features = datasets.Features({"boxes": [{"kind": datasets.ClassLabel(names=[*"ab"])}]})
        rows = datasets.Dataset.from_dict({"boxes": [[{"kind": 1}]] * 10}, features=features)
        rk.convert(rows, tmp_path / "a", split="train=0.4,eval=0.3,test=0.2,no-1=0.1")
        (out := tmp_path / "tables").mkdir()
        if readme:
            (out / "README.md").write_text(readme)
        for again in ([], ["--overwrite"]):
            assert cli("export", tmp_path / "a", "-o", out, *again)[0] == 0
        found = datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")
        assert found.num_rows == {"train": 4, "eval": 3, "test": 2, "no_1": 1}
        assert found["train"].features == features
        assert not readme or (out / "README.md").read_text() == readme
