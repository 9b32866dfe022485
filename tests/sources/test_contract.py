"""What every source must do."""

import json
import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import recordkit as rk
from recordkit.demo import data
from recordkit.sources.as_source import as_source
from tests.detection_files import coco_json, voc_xml, write, yolo_lines
from tests.oracles import as_lists, folder_bytes, write_tar


def in_memory(folder, seed):
    return rk.sources.Arrays({"x": np.random.default_rng(seed).random((40, 500))})


def npz(folder, seed):
    np.savez_compressed(folder / "a.npz", x=np.random.default_rng(seed).random((40, 500)))
    return rk.sources.Arrays(folder / "a.npz")


def mnist(folder, seed):
    data.write_digits(folder, 40 + seed, 10)
    return rk.sources.Mnist(folder)


def binary(folder, seed):
    layout = data.write_shapes(folder / "a.bin", 40, 21, seed)
    return rk.sources.Binary(folder / "a.bin", layout=layout)


def stego(folder, seed):
    data.write_pairs(folder, {"train": 300}, 8 + seed)
    return rk.sources.Stego(folder / "cover", folder / "stego")


def images(folder, seed):
    data.write_pairs(folder, {"train": 150}, 8 + seed)
    return rk.sources.Images(folder, store="encoded")


def boxed(folder, seed):
    """Write the images, and return the boxes of each."""
    for n in range(40):
        write(folder / f"{n}.pgm", b"P5 40 20 255\n" + bytes([n]) * 800)
    return {n: [(seed, 1, 9 + k, 9, "ab"[k % 2]) for k in range(n % 30)] for n in range(40)}


def coco(folder, seed):
    boxes = {f"{n}.pgm": own for n, own in boxed(folder, seed).items()}
    return rk.sources.Coco(write(folder / "a.json", coco_json(boxes, "ab")))


def yolo(folder, seed):
    for n, boxes in boxed(folder, seed).items():
        write(folder / f"{n}.txt", yolo_lines(boxes, "ab"))
    return rk.sources.Yolo(folder)


def voc(folder, seed):
    for n, boxes in boxed(folder, seed).items():
        write(folder / f"{n}.xml", voc_xml(boxes))
    return rk.sources.Voc(folder)


def csv(folder, seed):
    (folder / "a.csv").write_text(
        "n,text\n" + "".join(f"{n + seed},{'x' * n}\n" for n in range(600))
    )
    return rk.sources.Csv(folder / "a.csv")


def records(folder, seed):
    return rk.sources.Records({"n": n + seed, "list": [1.5] * n} for n in range(200))


def tfrecord(folder, seed):
    rk.convert(records(folder, seed), folder, shards=2, overwrite=True)
    return rk.sources.TFRecord(folder / "train*.tfrecord")


def rows(seed):
    return [{"n": n + seed, "text": "x" * n, "list": [1.5] * (n % 9)} for n in range(600)]


def parquet(folder, seed):
    pq.write_table(pa.Table.from_pylist(rows(seed)), folder / "a.parquet", row_group_size=250)
    return rk.sources.Parquet(folder / "a.parquet")


def frame(folder, seed):
    return as_source(pa.Table.from_pylist(rows(seed)).to_pandas())


def jsonl(folder, seed):
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows(seed))))
    return rk.sources.Jsonl(folder / "a.jsonl")


def hdf5(folder, seed):
    with h5py.File(folder / "a.h5", "w") as file:
        file["text"], file["n"] = [row["text"] for row in rows(seed)], np.arange(600) + seed
        file.create_dataset("x", data=np.ones((600, 99)), compression="gzip")
    return rk.sources.Hdf5(folder / "a.h5")


def tar(folder, seed):
    members = {f"{row['n']}.txt": row["text"].encode() for row in rows(seed)}
    return rk.sources.Tar(write_tar(folder / "a.tar", members))


def split(folder, seed):
    return as_source(rk.convert(records(folder, seed), folder, shards=2, overwrite=True)["train"])


OF_TABLES = [parquet, jsonl, hdf5, tar]
MAKERS = [in_memory, npz, mnist, binary, stego, images, csv, records, tfrecord]
MAKERS += [*OF_TABLES, frame, split, coco, yolo, voc]


@pytest.mark.parametrize("make", MAKERS)
def test_take_gives_the_rows_asked_for_also_after_pickling_small(tmp_path, make):
    source = make(tmp_path, 0)
    pickled = pickle.dumps(source)
    assert len(pickled) < 20_000
    rows = np.array([len(source) - 1, 3, 3, 0, 4, 5])
    batch = pickle.loads(pickled).take(rows)
    for name in source.schema:
        singly = [as_lists(source.take(np.array([row]))[name])[0] for row in rows]
        assert as_lists(batch[name]) == singly


@pytest.mark.parametrize("make", MAKERS)
def test_a_source_converts_after_it_has_been_pickled(tmp_path, make):
    original = make(tmp_path, 0)  # The copy borrows its temporary files.
    source = pickle.loads(pickle.dumps(original))
    dataset = rk.convert(source, tmp_path / "out", if_changed=True)
    assert sum(map(len, dataset.values())) == len(source)


@pytest.mark.parametrize("make", MAKERS)
def test_the_fingerprint_follows_the_content(tmp_path, make):
    source = make(tmp_path, 0)
    before = source.fingerprint()
    assert pickle.loads(pickle.dumps(source)).fingerprint() == before
    assert make(tmp_path, 1).fingerprint() != before


@pytest.mark.parametrize("make", MAKERS)
def test_the_bytes_depend_on_neither_workers_nor_paths(new_folder, make):
    outputs = [
        rk.convert(make(new_folder(), 0), new_folder(), shards=5, workers=workers).path
        for workers in (1, 4)
    ]
    assert folder_bytes(outputs[0]) == folder_bytes(outputs[1])
    assert rk.verify(outputs[0]) == []


@pytest.mark.slow
@pytest.mark.parametrize("make", OF_TABLES)
def test_tables_convert_from_a_store_on_a_cluster_and_export_to_it(
    new_folder, s3, cluster, cli, make
):
    local = rk.convert(make(folder := new_folder(), 0), new_folder(), shards=3)
    words = make.__name__, s3.put(folder, "in"), "--shards", 3, "--scheduler", cluster.address
    assert cli("convert", *words, "-o", f"{s3.url}/out")[::2] == (0, "")
    assert s3.content(f"{s3.url}/out") == folder_bytes(local.path)
    assert cli("export", f"{s3.url}/out", "-o", f"{s3.url}/back")[0] == 0
    exported = pq.read_table(pa.BufferReader(s3.content(f"{s3.url}/back")["train.parquet"]))
    assert exported.to_pylist() == local["train"].to_arrow().to_pylist()
