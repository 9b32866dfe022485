"""Parquet and DataFrames, in and out, with pyarrow, pandas and `datasets` as the judges."""

import datetime
import decimal
import io
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import recordkit as rk
from recordkit.dataset import as_table
from recordkit.sources.arrow import parquet
from tests.oracles import examples, flip, folder_bytes

WHOLE = {"split": "train=1", "shuffle": False}


def comparable(value):
    """NaN equals itself here, and -0.0 is not 0.0."""
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(comparable, value)]
    return repr(float(value)) if isinstance(value, float | np.floating) else value


def rows(table):
    """Python cannot hold every time that Arrow can, so those are compared as text."""
    texts = (c.cast("string") if pa.types.is_timestamp(c.type) else c for c in table.columns)
    try:
        return comparable(pa.table(list(texts), table.column_names).to_pylist())
    except OverflowError:
        return rows(table.flatten())


@pytest.mark.slow
def test_real_files_keep_their_values_or_are_refused_by_column(real_data, cli, tmp_path):
    refused = []
    for file in sorted((real_data / "parquet").glob("*.parquet")):
        words = "convert", "parquet", file, "--split", "train=1", "--no-shuffle", "-o"
        status, _, errors = cli(*words, tmp_path / file.stem)
        if not pq.read_metadata(file).num_rows and not len(pq.read_table(file)):
            assert status == 1 and "no rows" in errors
            continue
        if status:
            assert "the column '" in errors and "--drop" in errors, errors
            assert "map" in errors or "lists of" in errors or "a date too far off" in errors
            refused.append(file.stem)
            continue
        assert (
            cli("export", tmp_path / file.stem, "-o", out := tmp_path / f"{file.stem}-out")[0] == 0
        )
        assert rows(pq.read_table(out / "train.parquet")) == rows(pq.read_table(file)), file
    print(refused)
    assert len(refused) == 6


VALUES = {
    pa.bool_(): st.booleans(),
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint32(): st.integers(0, 2**32 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float16(): st.floats(width=16).map(np.float16),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.string(): st.text(max_size=5),
    pa.large_binary(): st.binary(max_size=5),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.null(): st.none(),
    pa.date32(): st.dates(),
    pa.time64("us"): st.times(),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("ns", "+02:00"): st.integers(-(2**62), 2**62),
    pa.duration("ms"): st.integers(-(2**40), 2**40),
    pa.decimal128(30, 9): st.integers(-(10**20), 10**20).map(
        lambda n: decimal.Decimal(n).scaleb(-9)
    ),
}
PLAIN = st.sampled_from(list(VALUES))
TYPES = st.recursive(
    PLAIN | PLAIN.map(pa.list_),
    lambda inner: st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(pa.struct),
    max_leaves=4,
) | st.just(pa.dictionary(pa.int32(), pa.string()))


def values_of(kind):
    if pa.types.is_struct(kind):
        return st.none() | st.fixed_dictionaries({f.name: values_of(f.type) for f in kind})
    if pa.types.is_list(kind):
        return st.none() | st.lists(values_of(kind.value_type), max_size=3)
    return st.none() | VALUES[getattr(kind, "value_type", kind)]


@st.composite
def tables(draw):
    count, kinds = draw(st.integers(1, 6)), draw(st.lists(TYPES, min_size=1, max_size=3))
    columns = (pa.array([draw(values_of(kind)) for _ in range(count)], kind) for kind in kinds)
    table = pa.table(dict(zip("xyz", columns, strict=False)))
    return pa.Table.from_batches(table.to_batches(draw(st.integers(1, 6))))


@pytest.mark.slow
@settings(max_examples=150)
@given(tables(), st.booleans())
def test_a_table_comes_back_with_its_values_and_nulls(new_folder, cli, table, as_file):
    folder = new_folder()
    if as_file:
        pq.write_table(table, folder / "a.parquet", row_group_size=2)
    source = rk.sources.Parquet(folder / "a.parquet") if as_file else table
    assert rows(rk.convert(source, folder / "in", **WHOLE)["train"].to_arrow()) == rows(table)
    assert cli("export", folder / "in", "-o", folder / "out")[0] == 0
    assert rows(pq.read_table(folder / "out/train.parquet")) == rows(table)


def test_the_records_are_plain_examples_and_the_manifest_says_no_more_than_it_must(tmp_path):
    table = pa.table({"n": [1, None], "s": [{"a": "x"}, {"a": "y"}], "ids": [[1, None], [3]]})
    split = rk.convert(table, tmp_path / "a", **WHOLE)["train"]
    assert examples(split.files) == [
        {"n": [1], "s.a": [b"x"], "ids": [1, 0], "ids.present": [1, 0]},
        {"s.a": [b"y"], "ids": [3], "ids.present": [1]},
    ]
    plain = {"n": np.arange(4), "v": np.ones((4, 2), "f4"), "s": list("abcd")}
    ours = rk.convert(pa.table(plain | {"v": list(plain["v"])}), tmp_path / "b")
    assert folder_bytes(ours.path) == folder_bytes(rk.convert(plain, tmp_path / "c").path)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_keeps_categories_gaps_and_large_numbers(tmp_path, library):
    frame = pd.DataFrame(
        {
            "size": pd.Categorical(["big", None, "small"], ["small", "big", "unused"]),
            "id": pd.array([2**62 + 1, None, 3], "Int64"),
            "x": [0.5, math.nan, 2],
            "day": pd.to_datetime(["2024-02-29", None, "1960-01-01"]),
        }
    )
    enum = pl.col("size").cast(pl.String).cast(pl.Enum(["small", "big", "unused"]))
    given = pl.from_pandas(frame).with_columns(enum) if library == "polars" else frame
    split = rk.convert(given, tmp_path, **WHOLE)["train"]
    assert split.schema["size"].classes == ("small", "big", "unused")
    assert [*split[1].values()] == [None] * 4 and split[0]["id"] == 2**62 + 1
    pd.testing.assert_frame_equal(split.to_pandas(), frame)


def test_odd_frames(tmp_path):
    frame = pd.DataFrame({0: [2**64 - 1, 1], "grid": [np.eye(2), np.eye(2)]}, dtype=object)
    dataset = rk.convert(
        {"train": frame.rename_axis("key"), "test": frame.rename_axis("key")[[0]]}, tmp_path
    )
    assert str(dataset.schema) == "key:int64,0:uint64,grid:float64[2,2]"
    assert [record["grid"] for record in dataset["test"]] == [None, None]
    with pytest.raises(rk.InputError, match="'mixed' cannot be stored"):
        rk.convert(pd.DataFrame({"mixed": [1, "a"]}), tmp_path / "no")
    arrays = {"x": pd.DataFrame(np.ones((3, 2))), "y": pd.DataFrame(np.ones((3, 1)))}
    assert str(rk.convert(arrays, tmp_path / "arrays").schema) == "x:float64[2],y:float64[1]"


def test_periods_and_bins_keep_their_meaning(tmp_path):
    frame = pd.DataFrame(
        {
            "month": pd.period_range("2020-01", periods=2, freq="M"),
            "bin": pd.cut([1, 9], [0, 5, 10]),
        }
    )
    found = rk.convert(frame, tmp_path, **WHOLE)["train"].to_pandas().to_dict("list")
    assert found == {"month": ["2020-01", "2020-02"], "bin": ["(0, 5]", "(5, 10]"]}
    with pytest.raises(rk.InputError, match="'a' is Int128"):
        rk.convert(pl.DataFrame({"a": pl.Series([1], dtype=pl.Int128)}), tmp_path / "no")


def picture(number, kind="PNG"):
    Image.new("RGB", (8, 8), (200 * (number % 2), number, 0)).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    for name, value in {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    return pytest.importorskip("datasets")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_images_and_classes_go_from_datasets_to_training_and_back(datasets, cli, tmp_path):
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["z", "a"])
    )
    (tmp_path / "0.png").write_bytes(picture(0))
    images = [str(tmp_path / "0.png"), *({"bytes": picture(n)} for n in range(1, 40))]
    saved = {
        "train": datasets.Dataset.from_dict({"image": images, "label": [0, 1] * 20}, features),
        "test": datasets.Dataset.from_dict({"image": images[:2], "label": [-1, -1]}, features),
    }
    for name, part in saved.items():
        part.to_parquet(tmp_path / f"data/{name}-00000-of-00001.parquet")
    assert (
        cli("convert", "parquet", tmp_path / "data", "-o", tmp_path / "a", "--no-shuffle")[0] == 0
    )
    direct = rk.convert(datasets.DatasetDict(saved), tmp_path / "b", shuffle=False)
    assert folder_bytes(direct.path) == folder_bytes(tmp_path / "a")
    assert direct.schema["label"].classes == ("z", "a") and direct["test"][0]["label"] is None
    assert "100.00%" in cli("train", tmp_path / "a", "-o", tmp_path / "run", "--max-steps", 200)[1]
    cli("export", tmp_path / "a", "-o", tmp_path / "out")
    back = datasets.Dataset.from_parquet(
        str(tmp_path / "out/train.parquet"), cache_dir=tmp_path / "c"
    )
    assert back.features == features and list(back["label"]) == [0, 1] * 20
    assert [row["image"].getpixel((0, 0)) for row in back] == [
        (200 * (n % 2), n, 0) for n in range(40)
    ]
    picked = rk.convert(saved["train"].select([3, 2]), tmp_path / "picked", **WHOLE)["train"]
    assert [record["image"][0, 0, 1] for record in picked] == [3, 2]


def test_a_bad_image_is_named_by_its_row(tmp_path, cli):
    files = [picture(0, "JPEG"), picture(1, "JPEG")[:-9], picture(2, "JPEG")]
    cells = [{"bytes": file, "path": f"{n}.jpg"} for n, file in enumerate(files)]
    pq.write_table(
        pa.table({"photo": cells, "words": [["a"], [], ["b", "c"]]}), tmp_path / "a.parquet"
    )
    words = "convert", "parquet", tmp_path / "a.parquet", "--split", "train=1", "--no-shuffle"
    assert "a.parquet, row 2: 'photo' is a bad image" in cli(*words, "-o", tmp_path / "o")[2]
    assert "row 2" in cli(*words, "-o", tmp_path / "o", "--on-error", "skip")[2]
    assert rk.open(tmp_path / "o")["train"].to_arrow().to_pylist() == [
        {"photo": cells[0], "words": ["a"]},
        {"photo": cells[2], "words": ["b", "c"]},
    ]


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "not a whole Parquet file"),
        (lambda path: flip(path, 60), "not a whole Parquet file"),
        (lambda path: pq.write_table(pa.table({"n": ["a"]}), path), "'n' is string, and in"),
        (lambda path: pq.write_table(pa.table({"n": [1], "m": [1]}), path), "'m' is int64, and in"),
    ],
)
def test_a_bad_file_is_named_or_skipped(tmp_path, cli, harm, said):
    for name in "abc":
        table = pa.table({"n": np.arange(50)})
        pq.write_table(table, tmp_path / f"{name}.parquet", write_page_checksum=True)
    harm(tmp_path / "b.parquet")
    status, _, errors = cli("convert", "parquet", tmp_path, "-o", tmp_path / "o")
    assert status == 1 and "b.parquet" in errors and said in errors
    assert (
        said in cli("convert", "parquet", tmp_path, "-o", tmp_path / "o", "--on-error", "skip")[2]
    )
    assert sum(map(len, rk.open(tmp_path / "o").values())) == 100


def test_options_pick_inside_structs_and_pass_over_what_cannot_be_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_BYTES", 1)
    table = pa.table(
        {
            "meta": [
                {"kind": k, "boxes": [{"x": 1}], "day": datetime.date(2020, 1, 2)} for k in "ba"
            ],
            "pairs": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
            "__index_level_0__": [7, 9],
        }
    )
    pq.write_table(table, file := tmp_path / "a.parquet")
    with pytest.raises(rk.InputError, match=r"'pairs' holds maps.*--drop"):
        len(rk.sources.Parquet(file))
    source = rk.sources.Parquet(
        file, drop="pairs,meta.boxes", rename={"meta": "m"}, label="meta.kind"
    )
    found = rk.convert(source, tmp_path / "a", **WHOLE)["train"].to_pandas()
    assert found.to_dict("list") == {
        "m.kind": ["b", "a"],
        "m.day": [datetime.date(2020, 1, 2)] * 2,
        "index_level_0": [7, 9],
    }
    assert [*rk.sources.Parquet(file, fields="meta.day").schema] == ["meta.day"]


def test_limits_are_stated(tmp_path, monkeypatch):
    deep = 1
    for _ in range(40):
        deep = {"a": deep}
    with pytest.raises(rk.InputError, match="nested over 32 deep"):
        rk.convert(pa.table({"x": [deep]}), tmp_path / "no")
    monkeypatch.setattr(parquet, "MAX_ROW_BYTES", 1000)
    pq.write_table(pa.table({"x": [bytes(5000)]}), tmp_path / "a.parquet")
    with pytest.raises(rk.InputError, match=r"'x' takes .* the limit"):
        len(rk.sources.Parquet(tmp_path / "a.parquet"))


def test_every_kind_of_field_is_exported(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(as_table, "_TABLE_BYTES", 200)
    random = np.random.default_rng(0)
    arrays = {
        "bits": random.integers(0, 2, (5, 3, 3)),
        "cube": random.random((5, 2, 3, 4)).astype("f2"),
        "wave": random.random((5, 2)) * 1j,
        "words": np.array([["a", "b"]] * 5),
    }
    rk.convert(rk.sources.Arrays(arrays, bits="bits"), tmp_path / "a", **WHOLE)
    assert cli("export", tmp_path / "a", "-o", tmp_path / "out")[0] == 0
    assert pq.ParquetFile(tmp_path / "out/train.parquet").num_row_groups > 2
    arrays["wave"] = np.stack([arrays["wave"].real, arrays["wave"].imag], -1)
    found = pq.read_table(tmp_path / "out/train.parquet").to_pydict()
    assert found == {name: array.tolist() for name, array in arrays.items()}
    assert "--overwrite" in cli("export", tmp_path / "a", "-o", tmp_path / "out")[2]


def test_a_failed_export_leaves_no_file(numbered, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(as_table, "_TABLE_BYTES", 500)
    (file,) = numbered(100).files
    flip(file, 4000)
    assert cli("export", file.rpartition("/")[0], "-o", tmp_path / "out")[0] == 1
    assert not [*tmp_path.glob("out/*")]


def test_other_peoples_records_are_exported(real_data, cli, tmp_path):
    (file,) = (split := next(iter(rk.open(real_data / "tfrecords/raccoon").values()))).files
    assert cli("export", file, "-o", tmp_path)[0] == 0
    found = pd.read_parquet(tmp_path)
    for name in "image/object/bbox/xmin", "image/width":
        assert [np.ravel(cell).tolist() for cell in found[name]] == [
            e[name] for e in examples([file])
        ]
    assert len(split.to_pandas()) == 40


def test_a_split_is_a_source(tmp_path):
    table = pa.table(
        {"day": [datetime.date(2020, 1, n) for n in range(1, 10)], "s": list("abcdefghi")}
    )
    dataset = rk.convert(table, tmp_path / "a", **WHOLE)
    again = rk.convert(dataset["train"][2::3], tmp_path / "b", **WHOLE)["train"]
    assert again.to_arrow().to_pylist() == table.to_pylist()[2::3]
    whole = rk.convert(dataset, tmp_path / "c", shuffle=False)["train"]
    assert examples(whole.files) == examples(dataset["train"].files)
    with pytest.raises(rk.InputError, match="would destroy the input"):
        rk.convert(dataset, dataset.path, overwrite=True)


@given(
    st.lists(st.lists(st.integers(0, 255), max_size=5), max_size=4), st.none() | st.integers(0, 6)
)
def test_pad_gives_a_rectangle(lists, length):
    flat = np.array([n for row in lists for n in row], "u1")
    ragged = rk.Ragged(flat, np.cumsum([0, *map(len, lists)]))
    width = max(map(len, lists), default=0) if length is None else length
    assert ragged.pad(9, length).tolist() == [(row + [9] * width)[:width] for row in lists]
    with pytest.raises(ValueError, match="uint8 cannot be padded with -1"):
        ragged.pad(-1)


def test_folders_of_partitions_give_columns(tmp_path, cli):
    table = pa.table({"a": [1, 2, 3], "y": [10, 0, None], "code": ["007", "7", "a/b=c"]})
    pq.write_to_dataset(table, root := tmp_path / "lr=0.1/in", ["y", "code"])
    for number, files in enumerate([root, sorted(root.rglob("*.parquet"))]):
        found = rk.convert(rk.sources.Parquet(files), tmp_path / str(number), **WHOLE)["train"]
        assert found.to_arrow().sort_by("a").to_pylist() == table.to_pylist()
    alone = rk.convert(rk.sources.Parquet(root, fields="y"), tmp_path / "y", **WHOLE)["train"]
    assert {record["y"] for record in alone} == {10, 0, None}
    (root / "y=0/b.jsonl").write_text('{"a": 5}\n')
    (root / "y=0/b.csv").write_text("a\n5\n")
    assert rk.convert(rk.sources.Jsonl(root), tmp_path / "j")["train"][0] == {"a": 5, "y": 0}
    assert "names of folders: y" in cli("convert", "csv", root / "*/b.csv", "-o", tmp_path / "c")[2]


def test_one_test_split_of_a_dataset_is_not_divided_unannounced(tmp_path, caplog):
    import datasets

    rk.convert(datasets.Dataset.from_dict({"a": [1, 2, 3]}, split="test"), tmp_path)
    assert "--split test=1" in caplog.text
