"""What every source must do."""

import pickle

import numpy as np
import pytest

import recordkit as rk
from recordkit.demo import data
from tests.oracles import as_lists, folder_bytes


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


MAKERS = [in_memory, npz, mnist, binary, stego, images, csv, records, tfrecord]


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
