"""The axis `source`: each way to hand rows to `rk.convert`. Files are written by other libraries."""

import csv
import json
import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import recordkit as rk
from recordkit.sources.path_source import INHERITED
from tests.crossed import archive_layouts, detection_layouts
from tests.crossed.schema_entries import TAGS, Picture
from tests.oracles import saved_array, write_tar


@dataclass(frozen=True)
class Rows:
    """Rows with their types, their classes in order, and the options for their source."""

    rows: list[dict]
    columns: dict
    classes: list
    options: dict
    tags: tuple = tuple(TAGS)

    def __getitem__(self, name):
        return [row[name] for row in self.rows]

    def taking(self, *names):
        return {name: self.options[name] for name in names if name in self.options}


@dataclass(frozen=True)
class Source:
    """`write(rows, path)` gives a file or an object, and `read(those, rows)` a source of them.

    `path` has no ending, and its name may be a split's. `record(row)` is what the dataset must hold,
    and its field `key` tells it from all others.
    """

    write: Callable
    read: Callable = lambda made, rows: made[0]
    record: Callable = dict
    key: str = "id"
    train: tuple = ("train",)  # Where its own train split goes, if no option says.
    is_train: bool = False  # Whether it always is a train split, which groups may contradict.


def _arrays(rows):
    types = {name: column.field.dtype for name, column in rows.columns.items()}
    numpy = {"string": str, "bits": "u1"}
    arrays = {name: np.array(rows[name], numpy.get(kind, kind)) for name, kind in types.items()}
    return arrays | {"label": np.array(rows["label"])}


def _npz(rows, path):
    np.savez(path, **_arrays(rows))
    return path.with_suffix(".npz")


def _read_npz(files, rows):
    bits = [name for name, column in rows.columns.items() if column.field.dtype == "bits"]
    return rk.sources.Arrays(files[0], bits=bits, **rows.taking("label"))


class OwnSource(rk.sources.Source):
    def __init__(self, rows, path):
        self.arrays = _arrays(rows)
        for name in {"text", "usage"} & {*self.arrays}:
            self.arrays[name] = self.arrays[name].astype(object)
        fields = {name: column.field for name, column in rows.columns.items()}
        self.schema = rk.Schema(fields | {"label": rk.Field("int64")})

    def __len__(self):
        return len(self.arrays["id"])

    def take(self, rows):
        return {name: array[rows] for name, array in self.arrays.items()}

    def fingerprint(self):
        return str(self.arrays["id"].tolist())


def _binary(rows, path):
    arrays = _arrays(rows)
    if "flags" in arrays:
        arrays["flags"] = np.packbits(arrays["flags"], axis=1)
    values = (array[n].tobytes() for n in range(len(rows.rows)) for array in arrays.values())
    path.with_suffix(".bin").write_bytes(b"".join(values))
    return path.with_suffix(".bin")


def _read_binary(files, rows):
    schema = rk.Schema({name: column.field for name, column in rows.columns.items()})
    return rk.sources.Binary(files, layout=f"{schema},label:int64")


def _write_csv(rows, path):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def _csv(rows, path):
    lines = [dict(row) for row in rows.rows]
    for line in lines:  # Not in the order of the option, which is the one that counts.
        line |= reversed([*zip("abc", line.pop("features", ()), strict=False)])
    return _write_csv(lines, path.with_suffix(".csv"))


class OwnCsv(rk.sources.Csv):
    """A subclass with other arguments, and files from a generator, can be made only once."""

    def __init__(self, files, rows):
        packed = {"features": [*"abc"]} if "features" in rows.columns and rows.options else {}
        super().__init__(iter(files), **packed, **rows.taking("label"))


def _jsonl(rows, path):
    path.with_suffix(".jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows.rows))
    return path.with_suffix(".jsonl")


def _hdf5(rows, path):
    import h5py

    with h5py.File(path.with_suffix(".h5"), "w") as file:
        for name in rows.rows[0]:
            kind = rows.columns[name].field if name in rows.columns else rk.Field("int64")
            if isinstance(rows[name][0], str):
                file.create_dataset(name, data=rows[name], dtype=h5py.string_dtype())
            elif None in kind.shape:
                lists = file.create_dataset(name, len(rows.rows), h5py.vlen_dtype(kind.dtype))
                for n, values in enumerate(rows[name]):
                    lists[n] = np.array(values, kind.dtype)
            else:
                file[name] = np.array(rows[name], kind.dtype)
    return path.with_suffix(".h5")


def _table(rows, path=None):
    """Return an Arrow table with a categorical label, and Hugging Face's notes on other columns."""
    values, features = {name: rows[name] for name in rows.columns}, {}
    for name in sorted({"image", "mask"} & {*values}):
        values[name] = [{"bytes": picture.file, "path": None} for picture in rows[name]]
        features[name] = {"_type": "Image"}
    if "tags" in values:
        values["tags"] = [[*map(rows.tags.index, tags)] for tags in rows["tags"]]
        tag = {"_type": "ClassLabel", "names": rows.tags}
        features["tags"] = {"_type": "Sequence", "feature": tag}
    arrays = {name: pa.array(values[name], column.arrow) for name, column in rows.columns.items()}
    codes = [None if label is None else rows.classes.index(label) for label in rows["label"]]
    arrays["label"] = pa.DictionaryArray.from_arrays(pa.array(codes, pa.int32()), rows.classes)
    return pa.table(arrays, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def _with_plain_label(rows):
    return _table(rows).drop_columns("label").append_column("label", pa.array(rows["label"]))


def _parquet(rows, path):
    pq.write_table(_with_plain_label(rows), path.with_suffix(".parquet"), row_group_size=16)
    return path.with_suffix(".parquet")


def _two_tables(rows, path):
    """The first rows are a Parquet file, and other splits and later batches are Arrow tables."""
    return _table(rows) if rows["id"][0] else _parquet(rows, path)


def _read_two_tables(made, rows):
    return made[0] if rows["id"][0] else rk.sources.Parquet(made, **rows.taking("label"))


def _pandas(rows, path):
    import pandas as pd

    frame = _table(rows).to_pandas(integer_object_nulls=True)
    for name, column in rows.columns.items():
        if pa.types.is_nested(column.arrow):
            frame[name] = pd.Series(rows[name], dtype=object)
    return frame


def _polars(rows, path):
    import polars as pl

    label = pl.col("label").cast(pl.String).cast(pl.Enum([*map(str, rows.classes)]))
    return pl.from_arrow(_with_plain_label(rows)).with_columns(label)


def _hugging_face(rows, path):
    import datasets

    table, names = _table(rows), [*map(str, rows.classes)]
    codes = table["label"].combine_chunks().indices.cast(pa.int64())
    table = table.drop_columns("label").append_column("label", codes)
    features = datasets.Features.from_arrow_schema(table.schema)
    features["label"] = datasets.ClassLabel(names=names)
    return datasets.Dataset(table, datasets.DatasetInfo(features=features))


def _saved(rows, path):
    _hugging_face(rows, path).save_to_disk(path, num_shards=min(2, len(rows.rows)))
    return path


def _records(rows, path=None):
    fields = {name: column.field for name, column in rows.columns.items()}
    optional = None in rows["label"]
    fields["label"] = rk.Field("int64", classes=[*map(str, rows.classes)], optional=optional)

    def reader():
        for row in rows.rows:
            files = {name: value.file for name, value in row.items() if isinstance(value, Picture)}
            yield row | files | {"label": None if row["label"] is None else str(row["label"])}

    return rk.sources.Records(reader, schema=fields)


def _split(rows, path):
    source = _records(rows) if "flags" in rows.columns else _table(rows)
    return rk.convert(source, path, split="train=1", shuffle=False)["train"]


def _batches(rows, path):
    split = _split(rows, path)
    batches = list(rk.Loader(split, 7))
    return rk.sources.Records(batches, schema=split.schema, batched=True)


def _tfrecord(rows, path):
    _split(rows, path)
    return path


def _member(name, column, value):
    """Return the ending and the content of a tar member."""
    if isinstance(value, Picture):
        return f"{name}.{value.ending}", value.file
    if isinstance(value, str):
        return f"{name}.txt", value.encode()
    return f"{name}.npy", saved_array(np.array(value, column.field.dtype))


def _members(rows, row):
    members = dict(_member(name, column, row[name]) for name, column in rows.columns.items())
    return members | {"label.cls": str(row["label"]).encode()}


def _tar(rows, path):
    members = {
        f"{row['id']}.{ending}": content
        for row in rows.rows
        for ending, content in _members(rows, row).items()
    }
    return write_tar(path.with_suffix(".tar"), members)


def _read_tar(files, rows):
    rename = {ending: ending.partition(".")[0] for ending in _members(rows, rows.rows[0])}
    return rk.sources.Tar(files, rename=rename, drop="name", **rows.taking("mask", *INHERITED))


def _digit(row):
    return [[row["id"] // 256, row["id"] % 256], [row["count"], 255]]


def _mnist(rows, path):
    stem, count = "t10k" if path.name == "test" else "train", len(rows.rows)
    images = np.array([*map(_digit, rows.rows)], "u1").tobytes()
    path.with_name(f"{stem}-images-idx3-ubyte").write_bytes(
        struct.pack(">4I", 0x803, count, 2, 2) + images
    )
    path.with_name(f"{stem}-labels-idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, count) + bytes(rows["label"])
    )
    return path.parent


def _name(row):
    return f"p{row['id']}.{row['image'].ending}"


def _pictures(rows, folder, column="image"):
    folder.mkdir(parents=True)
    for row in rows.rows:
        (folder / _name(row)).write_bytes(row[column].file)


def _images(rows, path):
    _pictures(rows, path.parent / "images" / path.name)
    lines = [row | {"image": _name(row)} for row in rows.rows]
    if "mask" in rows.columns:
        _pictures(rows, path.parent / "masks" / path.name, "mask")
        lines = [{name: value for name, value in line.items() if name != "mask"} for line in lines]
    return _write_csv(lines, path.with_suffix(".csv"))


def _read_images(tables, rows):
    folder, options = tables[0].parent / "images", rows.taking("label", *INHERITED)
    masks = folder.with_name("masks") if "mask" in rows.columns else None
    return rk.sources.Images(folder, labels=tables, masks=masks, **options)


def _metadata(rows, path):
    _pictures(rows, folder := path.parent / "images" / path.name)
    lines = [{"file_name": _name(row)} | row for row in rows.rows]
    text = "".join(json.dumps({k: v for k, v in r.items() if k != "image"}) + "\n" for r in lines)
    (folder / "metadata.jsonl").write_text(text)
    return folder.parent


def _read_metadata(folders, rows):
    return rk.sources.Images(folders[0], **rows.taking("label", *INHERITED))


def _image_list(rows, path):
    _pictures(rows, path.parent / "images" / path.name)
    lines = [row | {"image": f"images/{path.name}/{_name(row)}"} for row in rows.rows]
    return _write_csv(lines, path.with_suffix(".csv"))


def _read_image_lists(lists, rows):
    given = {file.stem: file for file in lists} if len(lists) > 1 else lists[0]
    return rk.sources.Images(given, **rows.taking("label", *INHERITED))


def _image_record(row):
    return row | {"name": _name(row)}


def _stego(rows, path):
    for kind in "cover", "stego":
        _pictures(rows, path.parent / kind / path.name)
    return path.parent


def _labelled(kind, *options):
    return lambda files, rows: kind(files, **rows.taking("label", *options))


def _detected(kind, write, flag=None):
    return Source(write, detection_layouts.reader(kind), detection_layouts.record(flag), key="name")


SOURCES = {
    "Arrays": Source(_npz, _read_npz),
    "Binary": Source(_binary, _read_binary),
    "Coco": _detected(rk.sources.Coco, detection_layouts.write_coco, "crowd"),
    "Csv": Source(_csv, OwnCsv),
    "Hdf5": Source(_hdf5, _labelled(rk.sources.Hdf5)),
    "Images": Source(_images, _read_images, _image_record),
    "Jsonl": Source(_jsonl, _labelled(rk.sources.Jsonl)),
    "Mnist": Source(
        _mnist,
        lambda folders, rows: rk.sources.Mnist(folders[0]),
        lambda row: {"image": _digit(row), "label": row["label"]},
        key="image",
        train=("train", "eval"),
    ),
    "Parquet": Source(_parquet, _labelled(rk.sources.Parquet, "mask", *INHERITED)),
    "Records": Source(lambda rows, path: rows, lambda made, rows: _records(made[0])),
    "Source": Source(OwnSource),
    "Stego": Source(
        _stego,
        lambda folders, rows: rk.sources.Stego(
            folders[0] / "cover", folders[0] / "stego", **rows.taking("store")
        ),
        lambda row: {"name": _name(row), "cover": row["image"], "stego": row["image"]},
        key="name",
    ),
    "TFRecord": Source(
        _tfrecord, lambda folders, rows: rk.sources.TFRecord(folders[0]), is_train=True
    ),
    "Tar": Source(_tar, _read_tar),
    "Voc": _detected(rk.sources.Voc, detection_layouts.write_voc, "difficult"),
    "Yolo": _detected(rk.sources.Yolo, detection_layouts.write_yolo),
    "arrow": Source(_table),
    "batches": Source(_batches),
    "dict": Source(lambda rows, path: _arrays(rows)),
    "hdf5_groups": Source(archive_layouts.write_groups, archive_layouts.read_groups),
    "hdf5_two_files": Source(
        lambda rows, path: archive_layouts.in_two_files(_hdf5(rows, path)),
        archive_layouts.read_two_files,
    ),
    "hugging_face": Source(_hugging_face),
    "image_list": Source(_image_list, _read_image_lists, _image_record),
    "metadata": Source(_metadata, _read_metadata, _image_record),
    "pandas": Source(_pandas),
    "polars": Source(_polars),
    "saved": Source(_saved, lambda folders, rows: rk.sources.Parquet(folders[0])),
    "split": Source(_split),
    "tar_scattered": Source(
        lambda rows, path: archive_layouts.scattered(_tar(rows, path)), _read_tar
    ),
    "two_tables": Source(_two_tables, _read_two_tables),
}
